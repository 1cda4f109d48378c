"""`python -m benchmarks.faults DATABASE [SEED [KILLS]]`. As root, it also fills a small disk."""

import os
import sys

from benchmarks.faults.faults import OTHERS
from benchmarks.faults.run import run_faults
from benchmarks.harness import header, row

database, seed, kills = [*sys.argv[1:], *["sqlite", 0, 200][len(sys.argv) - 1 :]]
limits = {"fit_timeout_seconds": 30, "fit_memory_bytes": 500 * 2**20}
others = OTHERS * (1 + int(kills) // 200)
figures = run_faults(
    database,
    int(seed),
    int(kills),
    others,
    outage_seconds=20,
    small_disk=os.geteuid() == 0,
    **limits,
)
header("fault", "times", "slowest recovery, s")
for name, seconds in sorted(figures.pop("faults").items()):
    row(name, len(seconds), "" if None in seconds else f"{max(seconds):.1f}")
print(f"\n{figures}")
