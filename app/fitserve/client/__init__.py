"""The Python client. Polars and NumPy are imported by the first call that needs a frame."""

from fitserve.client.failures import FitserveWarning, JobFailed, Unreachable
from fitserve.client.keys import Keys
from fitserve.client.metrics import Metrics
from fitserve.client.predicting import Predicting
from fitserve.client.registry import Registry
from fitserve.client.training import Training

__all__ = ["Client", "FitserveWarning", "JobFailed", "Unreachable"]


class Client(Training, Predicting, Metrics, Registry, Keys):
    """A fitserve server, by default the one that `fitserve serve` runs in this folder.

    A refusal is raised as its class in `fitserve.errors`, with the server's message, and the
    server's warnings come as `FitserveWarning`. Threads may share a client.
    """
