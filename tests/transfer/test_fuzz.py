"""No file that the checks accept makes a kernel leave its arrays."""

import json
import os
import subprocess
import sys

from tests.support.server import ROOT


def test_every_mutant_is_refused_or_can_be_used(files, tmp_path):
    # What a search finds depends on the clock, and the mutants must be the same in every run.
    paths = [tmp_path / name for name in files if name != "auto"]
    for path in paths:
        path.write_bytes(files[path.name])
    # Without optimisation, the kernels compile in half the time.
    numba = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    result = subprocess.run(
        [sys.executable, "-m", "tests.support.fuzz", "0", "360", *paths],
        cwd=ROOT,
        env=os.environ | numba,
        capture_output=True,
        text=True,
    )

    assert result.returncode == 0, result.stderr
    outcomes = json.loads(result.stdout)
    assert outcomes.keys() <= {"refused", "answered", "no answer"}, outcomes
    assert outcomes["refused"] > 150
    assert outcomes["answered"] > 60
