"""The operations. Each declares its arguments, checks them, and reduces them to a problem."""
