"""Groups whose elements are neighbours in memory: channels-first data, and trailing axes."""

from vknorm._planning.rows.choice import choose, choose_elementwise
from vknorm._planning.rows.emission import emit, scale_shift
from vknorm._planning.rows.legal import Rows, candidates

__all__ = ["Rows", "candidates", "choose", "choose_elementwise", "emit", "scale_shift"]
