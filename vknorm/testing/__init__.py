"""The cases of `vknorm check` and the accuracy bound, for your own test suite."""

from vknorm.testing._accuracy import assert_accurate
from vknorm.testing._case import Case, cases

__all__ = ["Case", "assert_accurate", "cases"]
