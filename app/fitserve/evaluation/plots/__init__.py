"""Plots of a version, as SVG."""
