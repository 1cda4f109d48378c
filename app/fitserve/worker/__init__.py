"""Durable jobs, each fit in a supervised child process."""
