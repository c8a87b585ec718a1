"""The frameworks that vknorm can work with and does not depend on."""

import importlib


def require(extra: str) -> None:
    """Import the package that `vknorm.<extra>` is named after, or say how to get it."""
    try:
        importlib.import_module(extra)
    except ModuleNotFoundError as error:
        if error.name != extra:  # it is there, and broken
            raise
        raise ModuleNotFoundError(
            f"vknorm.{extra} needs the {extra} package. Install vknorm with its '{extra}' extra: "
            f'in its checkout, pip install ".[{extra}]"',
            name=extra,
        ) from None
