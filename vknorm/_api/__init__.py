"""The public functions and classes, as a thin face on the executor."""
