"""Devices, memory, pipelines and submission, on Kompute. It knows nothing about normalization."""
