"""Loaded versions and their answers."""
