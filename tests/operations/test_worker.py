"""Jobs through cancellation, limits, crashes and restarts, with real processes."""

import signal

import pytest

from tests.support.data import FEATURES, customers
from tests.support.server import (
    UNVALIDATED,
    Command,
    Server,
    Version,
    is_running,
    refusal,
    wait_until,
)

QUICK = {"target": "spend", "algorithm": "linear", "features": FEATURES}


def network(epochs):
    params = {"epochs": epochs, "early_stopping": False}
    return QUICK | {"algorithm": "neural_net", "params": params, "validation": UNVALIDATED}


def start(server, epochs=100_000, table=None):
    """Submit a long job, and return its path once it is under way."""
    table = customers(2000) if table is None else table
    path = server.submit(table, wait=0, **network(epochs)).headers["location"]
    wait_until(lambda: server.get(path)["status"] == "running")
    return path


def test_cancel_stops_a_running_fit_and_a_queued_one_never_starts(server):
    table = customers(2000, seed=8)
    running = [start(server, table=table), start(server, table=table)]
    fits = wait_until(lambda: len(found := server.fits()) == 2 and found)
    queued = server.submit(table, wait=0.3, **QUICK)
    assert (queued.status_code, queued.json()["status"]) == (202, "queued")
    assert "is using" in refusal(server.http.delete(f"/datasets/{queued.json()['dataset']}"), 409)

    paths = [queued.headers["location"], *running]
    assert [server.post(f"{path}/cancel")["status"] for path in paths] == ["cancelled"] * 3

    wait_until(lambda: not any(map(is_running, fits)))
    server.train(table, **QUICK)
    assert [(server.get(path)["status"], server.get(path)["version"]) for path in paths] == [
        ("cancelled", None)
    ] * 3
    assert server.get(paths[0])["started_at"] is None


def test_a_job_that_keeps_crashing_fails_and_the_queue_goes_on(server):
    path = start(server)

    for _ in range(3):
        (fit,) = wait_until(server.fits)
        fit.kill()
        wait_until(lambda fit=fit: not is_running(fit))

    assert "crashed 3 times" in server.get(path, wait=60)["error"]
    assert server.train(customers(), **QUICK).job["version"] == 1


@pytest.mark.parametrize(
    ("setting", "cause"),
    [({"fit_timeout_seconds": 0.5}, "time limit"), ({"fit_memory_bytes": 10**7}, "memory limit")],
)
def test_a_fit_past_its_limit_fails_with_the_reason(tmp_path, setting, cause):
    with Server(tmp_path, **setting) as server:
        assert cause in refusal(server.submit(customers(2000), **network(100_000)))
        assert not server.fits()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=lambda how: how.name)
def test_everything_survives_a_restart_and_a_running_job_ends_once(tmp_path, how):
    with Server(tmp_path) as server:
        first = server.train(customers(), name="kept", **QUICK)
        second = server.train(customers(), name="kept", **QUICK | {"algorithm": "boosting"})
        server.http.put("/models/kept/aliases/live", json={"version": 2})
        before = second.predict(customers(20)), first.report, server.get("/datasets")["items"]
        path = start(server, epochs=600, table=customers())
        server.stop(how)

    with Server(tmp_path) as server:
        job = server.get(path, wait=200)
        answer = server.post("/predict/kept", {"rows": customers(20).to_dicts()})

        assert (
            answer,
            Version(server, first.job).report,
            server.get("/datasets")["items"],
        ) == before
        assert (job["status"], job["version"]) == ("succeeded", 1)
        assert server.get(f"/models/{job['model']}")["latest"] == 1


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_a_dead_workers_job_moves_to_another(request, tmp_path, database):
    settings = {"worker_timeout_seconds": 3}
    if database == "postgresql":
        settings["database_url"] = request.getfixturevalue("postgres").url
    with Server(tmp_path, "--no-worker", **settings) as server:
        with Command(tmp_path, "worker", **settings) as doomed:
            path = start(server, epochs=600)
            wait_until(doomed.fits)
            doomed.stop(signal.SIGKILL)
        assert server.get(path)["status"] == "running"

        with Command(tmp_path, "worker", **settings):
            job = server.get(path, wait=200)

        assert (job["status"], job["version"]) == ("succeeded", 1)


def test_two_api_processes_on_postgresql_follow_an_alias_and_ride_out_an_outage(tmp_path, postgres):
    body = {"rows": customers(1).to_dicts()}
    with (
        Server(tmp_path, database_url=postgres.url) as one,
        Server(tmp_path, "--no-worker", database_url=postgres.url) as other,
    ):
        for _ in range(2):
            version = one.train(customers(), name="shared", description="a\0b", **QUICK)
        assert other.post("/predict/shared", body)["version"] == 1
        assert one.http.put("/models/shared/aliases/live", json={"version": 2}).is_success
        wait_until(lambda: other.post("/predict/shared", body)["version"] == 2)

        postgres.stop()
        assert other.post("/predict/shared", body)["version"] == 2
        assert "database" in refusal(other.http.get("/models"), 503)
        postgres.start()

        assert one.train(customers(), name="shared", **QUICK).job["version"] == 3
        assert one.http.delete(f"/datasets/{version.details['dataset']}").status_code == 204
        assert one.http.delete("/models/shared").status_code == 204
        assert other.get("/models")["items"] == []
