"""Devices, memory, pipelines and submission, on Kompute. It knows nothing about normalization."""

import pkgutil

__path__ = pkgutil.extend_path(__path__, __name__)  # as in vknorm/__init__.py
