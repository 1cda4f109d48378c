"""The names that the native protocol and batch jobs take from `scoring.answers`."""

from fitserve.scoring.answers import Answer, most_explained, refuse_surprises, row_cost

__all__ = ["Answer", "most_explained", "refuse_surprises", "row_cost"]
