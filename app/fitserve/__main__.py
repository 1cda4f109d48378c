"""`python -m fitserve`."""

from fitserve.cli.main import app

app(prog_name="fitserve")
