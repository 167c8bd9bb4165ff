"""Says where a fixed camera now points against where it was installed, and how sure that is. See docs/python.md."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from framedrift.api import Estimate, Tracker, UserError, Warp, align, analyze

__all__ = ["Estimate", "Tracker", "UserError", "Warp", "align", "analyze"]


def __getattr__(name: str) -> object:
    """Lazily, so that the command line can start without numpy and OpenCV."""
    if name not in __all__:
        raise AttributeError(f"module 'framedrift' has no attribute {name!r}")
    return getattr(import_module("framedrift.api"), name)


def __dir__() -> list[str]:
    return __all__
