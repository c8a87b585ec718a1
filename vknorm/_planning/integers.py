"""The planner's arithmetic."""

Span = tuple[int, int]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, step: int) -> int:
    return ceil_div(a, step) * step


def power_above(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << (max(n, 1) - 1).bit_length()


def reciprocal(divisor: int) -> tuple[int, int]:
    """The multiplier and the shift that the shaders' `divide` takes."""
    shift = (divisor - 1).bit_length()
    return (((1 << shift) - divisor) << 32) // divisor + 1, shift


def division(name: str, divisor: int) -> dict[str, int]:
    return dict(zip((f"{name}_multiplier", f"{name}_shift"), reciprocal(divisor), strict=True))


def wrapped(span: Span, period: int) -> Span:
    """Cover the remainders of a span."""
    first, last = span[0], span[1] - 1
    return (first % period, last % period + 1) if first // period == last // period else (0, period)
