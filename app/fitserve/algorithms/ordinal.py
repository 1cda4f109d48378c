"""Ordinal regression: cumulative logit or probit."""

from fitserve.algorithms.regression.fitting import encode, fit

__all__ = ["encode", "fit"]
