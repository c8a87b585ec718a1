"""Groups that are spread over the rows of a sample: channels-last data, and inner axes."""

from vknorm._planning.columns.choice import choose
from vknorm._planning.columns.emission import emit
from vknorm._planning.columns.legal import candidates

__all__ = ["candidates", "choose", "emit"]
