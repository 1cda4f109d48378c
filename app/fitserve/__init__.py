"""Post a table; get a versioned, honestly evaluated, very fast prediction endpoint."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Client"]

if TYPE_CHECKING:
    from fitserve.client import Client
else:

    def __getattr__(name: str) -> object:
        # Every process of the service imports this package, and none of them needs the client.
        if name == "Client":
            return import_module("fitserve.client").Client
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
