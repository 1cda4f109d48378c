"""Measurements against a live server. Run each from the repository's root with `python -m`."""
