"""Fuzzes our own parsers at length. Takes the first input's number, a count, and some parsers."""

import resource
import sys
from pathlib import Path
from tempfile import TemporaryDirectory


def main(first, count, *names):
    # A child process imports this module again, and must find Polars' threads not yet started.
    from benchmarks.harness import header, row
    from fitserve.settings import Settings
    from tests.support.parsers import Parsers
    from tests.support.server import Server
    from tests.support.stock import train_all

    faults, numbers = [], range(int(first), int(first) + int(count))
    with TemporaryDirectory() as folder:
        with Server(folder) as server:
            artifacts = [version.artifact for version in train_all(server)]
        # Long runs of one piece show up whatever takes quadratic time.
        parsers = Parsers(artifacts, Settings(data_dir=Path(folder)), most_repeats=20_000)
        header("parser", "answered", "refused", "most seconds", "for input", "peak MB so far")
        for name in names or Parsers.NAMES:
            found = parsers.fuzz(name, numbers)
            counts = found.outcomes["answered"], found.outcomes["refused"]
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            row(name, *counts, f"{found.slowest[0]:.2f}", found.slowest[1], peak)
            faults += found.faults.values()
    print("", *faults, sep="\n")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
