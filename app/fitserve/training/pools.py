"""The numerical libraries' thread pools."""

from functools import cache

from threadpoolctl import ThreadpoolController


@cache
def find_pools() -> ThreadpoolController:
    """This takes a tenth of a small job's time, so the fork server does it for all its children."""
    return ThreadpoolController()
