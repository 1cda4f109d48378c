"""Pydantic schemas of requests, parameters and reports."""
