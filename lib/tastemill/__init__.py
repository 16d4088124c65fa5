"""Similar items and preference profiles from a behaviour log."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tastemill.api import item_signatures, minhash, similar_items

__all__ = ["item_signatures", "minhash", "similar_items"]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `tastemill show` does not wait for numba.
    if name in __all__:
        from tastemill import api

        return getattr(api, name)
    raise AttributeError(f"module 'tastemill' has no attribute {name!r}")
