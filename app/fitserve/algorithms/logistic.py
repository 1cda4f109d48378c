"""Logistic regression, for two classes or many."""

from fitserve.algorithms.regression.fitting import encode, fit

__all__ = ["encode", "fit"]
