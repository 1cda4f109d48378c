"""A short run of the fault harness."""

import pytest

from benchmarks.faults.run import run_faults

pytestmark = pytest.mark.one_backend


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_the_promises_hold_through_faults(database):
    others = ["restart_machine", "stop_database", "stop_storage", "drop_upload", "damage_artifact"]

    figures = run_faults(database, 6, 4, others, outage_seconds=2)

    assert figures["faults"].keys() >= {"kill_api", "kill_worker", "kill_fit", "stop_database"}
    assert figures["jobs"]["succeeded"] > 3
    assert figures["answers"][200] > 100
