"""Generalised linear models."""

from fitserve.algorithms.regression.fitting import encode, fit

__all__ = ["encode", "fit"]
