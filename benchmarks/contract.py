"""Schemathesis at length. Takes a seed, a number of rounds, and `sqlite` or `postgresql`."""

import sys
from collections import Counter
from contextlib import ExitStack
from tempfile import TemporaryDirectory

from benchmarks.harness import header, row
from tests.support.contract import LIMITS, check_contract
from tests.support.postgres import running_postgres
from tests.support.server import Server


def main(seed, rounds, database):
    with ExitStack() as stack:
        folder, url = stack.enter_context(TemporaryDirectory()), ""
        if database == "postgresql":
            url = stack.enter_context(running_postgres()).url
        server = stack.enter_context(Server(folder, database_url=url, **LIMITS))
        found = check_contract(server, seed=int(seed), examples=12, rounds=int(rounds))
    header("operation", "requests", "statuses")
    total = sum(found.statuses.values(), Counter())
    for name, statuses in [*sorted(found.statuses.items()), ("all", total)]:
        row(name, statuses.total(), dict(sorted(statuses.items())))
    print(f"\nJobs: {dict(found.jobs)}", *found.faults, sep="\n\n")
    return bool(found.faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
