"""A real `fitserve` process, and a client for it."""

import itertools
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import polars as pl
import psutil
from obstore.store import from_url
from prometheus_client.parser import text_string_to_metric_families

from fitserve.scoring.archive import load_artifact
from fitserve.settings import Settings

KEY = "the-tests-key"
ROOT = Path(__file__).parents[2]
UNVALIDATED = {"method": "none"}
_numbers = itertools.count(1)


def wait_until(check, seconds=90):
    """Return the first true result of `check`."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)
    return result


def is_running(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Command:
    """`fitserve ARGUMENTS` in a folder. Settings go by their lower-case names."""

    backend = None
    """If set, gives a folder's settings in place of SQLite and a local store."""

    def __init__(self, folder, *arguments, **settings):
        environment = {k: v for k, v in os.environ.items() if not k.startswith("FITSERVE_")}
        self.settings = (
            {"api_key": KEY} | (Command.backend(folder) if Command.backend else {}) | settings
        )
        for name, value in self.settings.items():
            environment[f"FITSERVE_{name.upper()}"] = str(value)
        self.folder = Path(folder)
        self._log = self.folder / f"output-{next(_numbers)}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [Path(sys.executable).with_name("fitserve"), *arguments],
                cwd=folder,
                env=environment,
                stdout=log,
                stderr=log,
                stdin=subprocess.DEVNULL,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_for(self, pattern):
        def look():
            has_ended = self.process.poll() is not None
            match = re.search(pattern, self.output)
            assert match or not has_ended, self.output
            return match

        return wait_until(look)

    def as_settings(self):
        """Return the settings by which this process can open the same installation."""
        given = {name: value for name, value in self.settings.items() if value != ""}
        return Settings(**{"data_dir": self.folder / "fitserve-data"} | given)

    def stored(self):
        """Return the names in its store."""
        url = self.settings.get("storage_url") or (self.folder / "fitserve-data/store").as_uri()
        return {one["path"] for one in from_url(url).list().collect()}

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def fits(self):
        """Return the fits' processes, which alone run at the lowest priority."""
        found = []
        for process in self.descendants():
            with suppress(psutil.NoSuchProcess):
                found += [process] * (process.nice() >= os.nice(0) + 10 and is_running(process))
        return found

    def stop(self, how=signal.SIGTERM):
        """Signal the process alone, and check that all its descendants end too."""
        if self.process.poll() is None:
            family = self.descendants()
            self.process.send_signal(how)
            self.process.wait(60)
            wait_until(lambda: not any(map(is_running, family)))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class Server(Command):
    def __init__(self, folder, *arguments, **settings):
        super().__init__(folder, "serve", "--port", "0", *arguments, **settings)
        self.url = self.wait_for(r"fitserve is at (\S+)")[1]
        headers = {"Authorization": f"Bearer {KEY}"}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=300, trust_env=False)
        try:
            wait_until(lambda: self.http.get("/ready").is_success)
        except BaseException:
            self.stop()
            raise

    def stop(self, how=signal.SIGTERM):
        self.http.close()
        super().stop(how)

    def get(self, path, **params):
        return succeeded(self.http.get(path, params=params))

    def post(self, path, body=None, **params):
        return succeeded(self.http.post(path, json=body, params=params))

    def put(self, path, body=None, **params):
        return succeeded(self.http.put(path, json=body, params=params))

    def with_key(self, scope, **fields):
        """Return a client that holds a new key, with the key's id as `key_id`."""
        key = self.post("/keys", {"name": "tester", "scope": scope} | fields)
        headers = {"Authorization": f"Bearer {key['key']}"}
        client = httpx.Client(base_url=self.url, headers=headers, timeout=300, trust_env=False)
        client.key_id = key["id"]
        return client

    def figures(self):
        """Return Prometheus's samples, by their name followed by their labels' values."""
        families = text_string_to_metric_families(self.http.get("/ops/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        order = ["model", "version"]
        return {
            (
                one.name,
                *(one.labels[k] for k in sorted(one.labels, key=[*order, *one.labels].index)),
            ): one.value
            for one in samples
        }

    def figures_with(self, *key):
        """A scrape renews only so many versions' figures."""
        return wait_until(lambda: key in (found := self.figures()) and found)

    def upload(self, table, **options):
        """Upload a frame, a path, text or bytes, and return the dataset."""
        return succeeded(self.http.post("/datasets", content=as_bytes(table), params=options))

    def submit(self, table, *, wait=240, **fields):
        """Ask for a version, of a new model unless `name` is given, and return the response."""
        usual = {"name": f"model-{next(_numbers)}", "algorithm": "boosting"}
        fields = usual | {"dataset": self.upload(table)["id"]} | fields
        return self.http.post("/models", json=fields, params={"wait": wait})

    def train(self, table, **fields):
        response = self.submit(table, **fields)
        assert response.status_code == 201, response.text
        return Version(self, response.json())


class Version:
    def __init__(self, server, job):
        self.server, self.job, self.name = server, job, job["model"]
        self.reference = f"{job['model']}@{job['version']}"
        self.path = f"/models/{job['model']}/versions/{job['version']}"
        self.details = server.get(self.path)

    @property
    def report(self):
        return self.server.get(f"/metrics/{self.reference}")

    @property
    def artifact(self):
        return load_artifact(self.export())

    @property
    def estimates(self):
        return {row["term"]: row["estimate"] for row in self.details["coefficients"]}

    @property
    def warnings(self):
        return " ".join(self.details["warnings"])

    def export(self):
        response = self.server.http.get(f"{self.path}/export")
        assert response.is_success, response.text
        return response.content

    def ask(self, rows, **options):
        rows = rows.to_dicts() if isinstance(rows, pl.DataFrame) else rows
        return self.server.http.post(f"/predict/{self.reference}", json={"rows": rows} | options)

    def predict(self, rows, **options):
        return succeeded(self.ask(rows, **options))

    def predict_file(self, table, content_type="text/csv", **options):
        response = self.server.http.post(
            f"/predict/{self.reference}",
            content=as_bytes(table),
            headers={"Content-Type": content_type},
            params=options,
        )
        return succeeded(response)

    def assess(self, table, **fields):
        body = {"dataset": self.server.upload(table)["id"]} | fields
        return self.server.post(f"/metrics/{self.reference}", body)


def connect_to_each(server, headers):
    """Return a client for each of two API processes, which its one connection keeps it with."""

    def connect():
        client = httpx.Client(
            base_url=server.url,
            headers=headers,
            trust_env=False,
            timeout=90,
            limits=httpx.Limits(keepalive_expiry=60),
        )
        return client, client.get("/health").extensions["network_stream"].get_extra_info(
            "client_addr"
        )

    first, address = connect()
    children = psutil.Process(server.process.pid).children()
    (owner,) = (one for one in children if any(c.raddr == address for c in one.net_connections()))
    # While it is paused, only the other can accept.
    owner.suspend()
    try:
        return [first, connect()[0]]
    finally:
        owner.resume()


def as_bytes(table):
    if isinstance(table, pl.DataFrame):
        table = table.write_csv()
    if isinstance(table, Path):
        return table.read_bytes()
    return table.encode() if isinstance(table, str) else table


def succeeded(response):
    assert response.is_success, response.text
    return response.json(parse_constant=_refuse_constant)


def refusal(response, status=422):
    """Check that the answer is a problem of this status, and return its detail."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()["detail"]


def _refuse_constant(name):
    raise AssertionError(f"{name} is not strict JSON")
