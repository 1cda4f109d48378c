"""The artifact: reader, features, four scorers, links and combiner."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fitserve.scoring.standalone import Model, Prediction, load

__all__ = ["Model", "Prediction", "load"]


def __getattr__(name: str) -> Any:
    # A worker needs the columns' rules, and would start later for loading every kernel.
    if name in __all__:
        return getattr(import_module("fitserve.scoring.standalone"), name)
    raise AttributeError(name)
