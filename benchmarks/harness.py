"""What the benchmarks share."""

import time
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory
from threading import Event, Thread

import numpy as np
import polars as pl
import psutil

from fitserve.serving.service import Service
from fitserve.settings import Settings
from tests.support.server import Server


@contextmanager
def warm_server(*arguments, **settings):
    with (
        TemporaryDirectory() as folder,
        Server(folder, "--example", *arguments, **settings) as server,
    ):
        server.wait_for("Try the example")
        yield server


def load_artifact(server, reference):
    """Open a version of a running server in this process."""
    service = Service(Settings(data_dir=server.folder / "fitserve-data"))
    return service.versions.get(reference).artifact


def timed(action, *arguments, **options):
    """Return the seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = action(*arguments, **options)
    return time.perf_counter() - start, result


def timed_job(server, **fields):
    """Return the seconds from the request to the published version, and the job."""
    seconds, job = timed(server.post, "/models", {"name": "timed"} | fields, wait=3600)
    assert job["status"] == "succeeded", job
    return seconds, job


def resident_bytes(processes):
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total


@contextmanager
def peak_memory(find_processes):
    """Yield a list whose one number is the most bytes that the processes have held."""
    peak, done = [0], Event()

    def watch():
        while not done.wait(0.1):
            peak[0] = max(peak[0], resident_bytes(find_processes()))

    Thread(target=watch).start()
    try:
        yield peak
    finally:
        done.set()


def numeric_table(rows, width=20, seed=0):
    """Normal features, a number `y` and a class `label`, with some of the signal not linear."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(rows, width))
    signal = X[:, :5].sum(axis=1) + X[:, 0] * X[:, 1] + 2 * np.sin(2 * X[:, 2])
    table = pl.DataFrame(X, [f"x{place}" for place in range(width)])
    return table.with_columns(
        y=signal + random.normal(size=rows), label=signal + random.logistic(size=rows) > 0
    )


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def header(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))
