"""Least squares, plain or penalised."""

from fitserve.algorithms.regression.fitting import encode, fit

__all__ = ["encode", "fit"]
