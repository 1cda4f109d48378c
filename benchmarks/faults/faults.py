"""The faults. Each may return the seconds that the service took to recover."""

import json
import os
import re
import signal
import socket
import sqlite3
import time
from contextlib import closing, suppress

import psutil

from benchmarks.faults.traffic import MODEL, RECIPES, ROWS
from fitserve.registry.database import Database
from fitserve.registry.records import VersionRecord
from tests.support.server import KEY, connect_to_each, is_running, wait_until

KILLS = {"kill_api": 6, "kill_worker": 5, "kill_fit": 8, "kill_fork_server": 1}
OTHERS = ["lose_machine", "restart_machine", "pause_worker", "terminate_worker", "poison_job"]
OTHERS += [
    "stop_database",
    "stop_storage",
    "fill_disk",
    "exhaust_fit",
    "drop_upload",
    "damage_artifact",
]


class Faults:
    def __init__(self, rig, traffic, client, random, outage_seconds):
        self._rig, self._traffic, self._client = rig, traffic, client
        self._random, self._outage = random, outage_seconds

    def kill_api(self):
        self._kill(
            self._random.choice(wait_until(lambda: len(found := self._rig.apis()) == 2 and found))
        )
        # The next may die while this one's heir is starting, but one must get as far as serving.
        self._traffic.insist(self._client, "GET", "/ready")

    def kill_worker(self):
        place = self._random.randrange(2)
        self._rig.workers[1 - place].wait_for("worker ready")
        self._rig.workers[place].process.kill()
        self._rig.workers[place].process.wait()
        self._rig.start_worker(place)

    def kill_fit(self):
        def fits():
            return [fit for worker in self._rig.workers for fit in worker.fits()]

        while not self._kill(self._random.choice(wait_until(fits))):
            pass

    def kill_fork_server(self):
        self._rig.wait_for_workers()
        worker = psutil.Process(self._random.choice(self._rig.workers).process.pid)
        (server,) = wait_until(
            lambda: [
                one
                for one in worker.children()
                if is_running(one) and "forkserver" in " ".join(one.cmdline())
            ]
        )
        self._kill(server)

    def lose_machine(self):
        """Its job must move while it stays away."""
        job, place = self._start_long_job()
        self._cut_power(place)
        seconds = self._until_started_again(job, 2)
        self._rig.start_worker(place)
        self._cancel(job)
        return seconds

    def restart_machine(self):
        """The time is from the new worker's being ready."""
        job, place = self._start_long_job()
        self._cut_power(place)
        self._rig.start_worker(place)
        self._rig.wait_for_workers()
        seconds = self._until_started_again(job, 2)
        self._cancel(job)
        return seconds

    def pause_worker(self):
        """It comes back with a fit of its own to publish, after another has published that job."""
        job, place = self._start_long_job(RECIPES["network"], "network")
        group, started = self._rig.workers[place].process.pid, time.monotonic()
        os.killpg(group, signal.SIGSTOP)
        try:
            # On SQLite it may have been paused with the one write lock.
            while time.monotonic() < started + 45 and not self._look(job)["finished_at"]:
                time.sleep(0.2)
        finally:
            os.killpg(group, signal.SIGCONT)
        wait_until(lambda: self._look(job)["finished_at"])
        return time.monotonic() - started

    def terminate_worker(self):
        job, place = self._start_long_job()
        self._rig.workers[place].process.terminate()
        seconds = self._until_started_again(job, 2)
        assert self._rig.workers[place].process.wait(60) == 0
        self._rig.start_worker(place)
        self._cancel(job)
        return seconds

    def poison_job(self):
        """Whichever worker takes it dies."""
        job, place = self._start_long_job()
        for attempt in (1, 2, 3):
            place = wait_until(lambda attempt=attempt: self._find_worker(job, attempt))[0]
            self._cut_power(place)
            self._rig.start_worker(place)
        assert "crashed 3 times" in wait_until(lambda: self._look(job)["error"])

    def stop_database(self):
        self._warm_apis()
        if postgres := self._rig.postgres:
            postgres.stop("immediate")
            is_steady = self._traffic.is_steady_for(self._outage)
            postgres.start()
        else:
            files = [
                closing(sqlite3.connect(path, timeout=60)) for path in self._rig.disk.glob("*.db")
            ]
            with files[0] as one, files[1] as other:
                for link in (one, other):
                    link.execute("BEGIN EXCLUSIVE")
                is_steady = self._traffic.is_steady_for(self._outage)
        assert is_steady, self._traffic.answers
        return self._until_a_job_succeeds()

    def stop_storage(self):
        if s3 := self._rig.s3:
            self._warm_apis()
            s3.stop()
            refused = self._client.post("/datasets", content=f"a,b\n1,{self._random.random()}\n")
            is_steady = self._traffic.is_steady_for(self._outage)
            s3.start()
            assert (refused.status_code, is_steady) == (503, True), refused.text
            return self._until_a_job_succeeds()
        return NotImplemented

    def fill_disk(self):
        if not self._rig.disk.is_mount():
            return NotImplemented
        self._warm_apis()
        filler = self._rig.disk / "filler"
        with filler.open("wb", buffering=0) as file:
            for _ in range(self._outage):
                with suppress(OSError):
                    while True:
                        file.write(bytes(2**16))
                refused = self._client.post("/datasets", content="a,b\n" + "1,2\n" * 2_000_000)
                assert refused.status_code == 503, refused.text
                assert self._traffic.is_steady_for(1), self._traffic.answers
        filler.unlink()
        return self._until_a_job_succeeds()

    def exhaust_fit(self):
        for limit, params in (("time", {}), ("memory", {"hidden": [4096] * 4})):
            job = self._submit(_endless(**params), "doomed")
            assert f"{limit} limit" in (
                error := wait_until(lambda job=job: self._look(job)["error"])
            ), error

    def drop_upload(self):
        address = "127.0.0.1", int(self._rig.server.url.rpartition(":")[2])
        form = "Content-Type: multipart/form-data; boundary=b\r\n\r\n--b\r\n"
        form += 'Content-Disposition: form-data; name="file"; filename="f"\r\n'
        for path, more in (("/datasets", ""), ("/models", form)):
            head = f"POST {path} HTTP/1.1\r\nAuthorization: Bearer {KEY}\r\nContent-Length: 9000000\r\n"
            with socket.create_connection(address) as link:
                link.sendall(
                    f"{head}{more}\r\ndropped,b\n".encode()
                    + b"1,2\n" * self._random.randrange(10**6)
                )

    def damage_artifact(self):
        name, seed = f"damaged-{self._random.randrange(10**9)}", self._random.randrange(10**9)
        job = self._submit(
            RECIPES["forest"] | {"name": name, "seed": seed, "promote": False}, "other"
        )
        assert wait_until(lambda: self._look(job)["version"]) == 1
        database = Database(self._rig.server.as_settings())
        with database.reading() as session:
            blob = session.get_one(VersionRecord, (name, 1)).artifact_blob
        database.engine.dispose()
        whole = bytearray(self._rig.objects.get(blob).bytes())
        (damaged := whole.copy())[self._random.randrange(len(whole))] ^= 1
        self._rig.objects.put(blob, bytes(damaged))
        self._warm_apis()
        for response in (
            self._client.post(f"/predict/{name}@1", json={"rows": ROWS}),
            self._client.put(f"/models/{name}/aliases/live", json={"version": 1}),
        ):
            assert (response.status_code, "damaged" in response.json()["detail"]) == (503, True)
        self._rig.objects.put(blob, bytes(whole))
        assert self._client.post(f"/predict/{name}@1", json={"rows": ROWS}).is_success

    def _kill(self, process):
        with suppress(psutil.NoSuchProcess):
            process.kill()
            return wait_until(lambda: not is_running(process))

    def _cut_power(self, place):
        os.killpg(self._rig.workers[place].process.pid, signal.SIGKILL)
        self._rig.workers[place].process.wait()

    def _look(self, job):
        return self._traffic.look(self._client, job)

    def _submit(self, fields, kind):
        body = {"name": kind, "dataset": self._traffic.dataset} | fields
        return self._traffic.submit(self._client, "/models", body, kind)

    def _cancel(self, job):
        self._traffic.insist(self._client, "POST", f"/jobs/{job}/cancel").raise_for_status()

    def _start_long_job(self, fields=None, kind="doomed"):
        self._rig.wait_for_workers()
        job = self._submit(fields or _endless(), kind)
        return job, wait_until(lambda: self._find_worker(job, 1))[0]

    def _find_worker(self, job, attempt):
        for place, worker in enumerate(self._rig.workers):
            for line in re.findall(r'.*"job started".*\n', worker.output):
                if (entry := json.loads(line))["job"] == job and entry["attempt"] == attempt:
                    return [place]
        return None

    def _until_started_again(self, job, attempt):
        started = time.monotonic()
        wait_until(lambda: self._find_worker(job, attempt))
        return time.monotonic() - started

    def _until_a_job_succeeds(self):
        started, job = time.monotonic(), self._submit(RECIPES["linear"], "linear")
        wait_until(lambda: self._look(job)["finished_at"])
        return time.monotonic() - started

    def _warm_apis(self):
        """Wait until both processes serve, and have met the version."""
        for client in connect_to_each(self._rig.server, self._client.headers):
            with client:
                self._traffic.insist(client, "POST", f"/predict/{MODEL}", json={"rows": ROWS})
        wait_until(lambda: self._traffic.is_steady_for(0.2))
        self._traffic.insist(self._client, "GET", "/ready")


def _endless(**params):
    return RECIPES["network"] | {"params": {"epochs": 100_000, "early_stopping": False} | params}
