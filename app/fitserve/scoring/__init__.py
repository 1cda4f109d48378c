"""The artifact: reader, features, four scorers, links and combiner."""

from fitserve.scoring.standalone import Model, Prediction, load

__all__ = ["Model", "Prediction", "load"]
