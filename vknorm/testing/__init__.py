"""Helpers for testing vknorm's results, or another library's, against the documented bound."""

from vknorm.testing._accuracy import assert_accurate

__all__ = ["assert_accurate"]
