"""Splits, figures and reports."""
