"""A CSV upload's time and memory, beside Polars' own conversion of the file to Parquet.

Single-row predictions run throughout. Takes the sizes in MB as its arguments.
"""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import psutil

from benchmarks.harness import header, numeric_table, resident_bytes, row, timed, warm_server
from fitserve.serving.example import ROW
from tests.support.server import KEY


def write_table(path, megabytes):
    """Twelve decimals, four whole numbers, three categories, a date, and some gaps."""
    with path.open("wb") as file:
        while file.tell() < megabytes * 1e6:
            random, rows = np.random.default_rng(file.tell()), 100_000
            table = (
                numeric_table(rows, 11, seed=file.tell()).drop("label").select(pl.all().round(5))
            )
            table = table.with_columns(
                *(
                    pl.Series(f"n{top}", random.integers(top, size=rows))
                    for top in (2, 90, 5000, 10**6)
                ),
                *(
                    pl.Series(
                        f"c{top}",
                        np.char.add("level ", random.integers(top, size=rows).astype(str)),
                    )
                    for top in (3, 20, 400)
                ),
                pl.Series("day", random.integers(18_000, 20_000, rows)).cast(pl.Date),
                x0=pl.when(pl.col("x0") < 2).then("x0"),
            )
            table.write_csv(file, include_header=not file.tell())


def main(sizes):
    header("CSV, MB", "upload, s", "Polars, s", "peak GB", "slowest prediction, ms")
    with warm_server() as server:
        path = server.folder / "table.csv"
        server.upload("a\n" + "1\n" * 200_000)
        curl = [
            "curl",
            "-sSf",
            "-X",
            "POST",
            "-H",
            f"Authorization: Bearer {KEY}",
            "-T",
            path,
            f"{server.url}/datasets",
        ]
        for megabytes in sizes or [100, 1000]:
            write_table(path, int(megabytes))
            bare = timed(
                pl.scan_csv(path, try_parse_dates=True).sink_parquet, path.with_suffix(".parquet")
            )[0]
            peak = slowest = 0
            with ThreadPoolExecutor(1) as pool:
                upload = pool.submit(timed, subprocess.check_output, curl)
                while not upload.done():
                    slowest = max(slowest, timed(server.post, "/predict/iris", {"rows": [ROW]})[0])
                    peak = max(
                        peak, resident_bytes([psutil.Process(server.process.pid), *server.fits()])
                    )
                    time.sleep(0.1)
            row(
                megabytes,
                f"{upload.result()[0]:.1f}",
                f"{bare:.1f}",
                f"{peak / 1e9:.1f}",
                f"{1000 * slowest:.0f}",
            )


if __name__ == "__main__":
    main(sys.argv[1:])
