"""Callers who predict and submit jobs throughout, and remember what they were told."""

import itertools
import random
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

import httpx

from tests.support.data import FEATURES, customers
from tests.support.server import UNVALIDATED, wait_until

MODEL = "a-steady"
ROWS = customers(50, seed=9).select(FEATURES).to_dicts()
_USUAL = {"target": "spend", "features": FEATURES, "validation": UNVALIDATED}
RECIPES = {
    "network": _USUAL
    | {"algorithm": "neural_net", "params": {"epochs": 150, "early_stopping": False}},
    "forest": _USUAL | {"algorithm": "forest", "validation": {}},
    "linear": _USUAL | {"algorithm": "linear"},
}


class Traffic:
    def __init__(self, server, seed):
        self._server, self._random = server, random.Random(seed)
        self._table = customers(1000)
        self.dataset = server.upload(self._table)["id"]
        self.expected = {}
        """By recipe, or by the steady model's version: the predictions of an undisturbed fit."""
        for number, (recipe, fields) in enumerate(RECIPES.items(), 1):
            version = server.train(self._table, name=MODEL, **fields)
            self.expected[recipe] = self.expected[number] = version.predict(ROWS)["predictions"]
        self.accepted, self.ended, self.wrong = {}, {}, []
        self.answers = Counter()
        self._keys = itertools.count()
        self._done, self._pool = Event(), ThreadPoolExecutor()
        self._tasks = [self._pool.submit(self._keep_predicting, seed + n) for n in range(2)]
        self._tasks.append(self._pool.submit(self._keep_submitting))

    def client(self):
        server = self._server
        return httpx.Client(
            base_url=server.url, headers=server.http.headers, timeout=90, trust_env=False
        )

    def insist(self, client, method, path, **options):
        """Repeat a request until the service is there to answer it, as a careful caller does."""

        def attempt():
            with suppress(httpx.TransportError):
                response = client.request(method, path, **options)
                return response.status_code != 503 and [response]

        return wait_until(attempt, 300)[0]

    def submit(self, client, path, body, kind):
        headers = {"Idempotency-Key": f"job-{next(self._keys)}"}
        job = (
            self.insist(client, "POST", path, json=body, headers=headers).raise_for_status().json()
        )
        self.accepted[job["id"]] = kind
        return job["id"]

    def look(self, client, job_id):
        job = self.insist(client, "GET", f"/jobs/{job_id}").raise_for_status().json()
        if job["finished_at"]:
            self.ended.setdefault(job_id, job)
        return job

    def check(self):
        for task in self._tasks:
            if task.done():
                task.result()
        assert not self.wrong, self.wrong[:3]

    def stop(self):
        self._done.set()
        self._pool.shutdown()
        self.check()

    def _keep_predicting(self, seed):
        choose = random.Random(seed).randrange
        with self.client() as client:
            while not self._done.wait(0.02):
                row = choose(len(ROWS))
                body = {"rows": [ROWS[row]], "ids": [choose(10**9)]}
                try:
                    response = client.post(f"/predict/{MODEL}", json=body)
                except httpx.TransportError:
                    self.answers["cut off"] += 1
                    continue
                self.answers[response.status_code] += 1
                if response.is_success:
                    answer = response.json()
                    error = answer["predictions"][0] / self.expected[answer["version"]][row] - 1
                    self.wrong += [answer] * (abs(error) > 1e-12)

    def _keep_submitting(self):
        active = []
        with self.client() as client:
            while not self._done.wait(0.25):
                active = [job for job in active if not self.look(client, job)["finished_at"]]
                if len(active) >= 2:
                    continue
                kind = self._random.choice(
                    ["network", "network", "forest", "linear", "batch", "move"]
                )
                if kind == "move":
                    move = {"version": self._random.randint(1, len(RECIPES))}
                    self.insist(
                        client, "PUT", f"/models/{MODEL}/aliases/live", json=move
                    ).raise_for_status()
                elif kind == "batch":
                    active.append(
                        self.submit(
                            client, f"/predict/{MODEL}@3/batch", {"dataset": self.dataset}, kind
                        )
                    )
                else:
                    rows = (
                        {"rows": self._table.to_dicts()}
                        if kind == "linear"
                        else {"dataset": self.dataset}
                    )
                    active.append(
                        self.submit(client, "/models", RECIPES[kind] | rows | {"name": kind}, kind)
                    )

    def is_steady_for(self, seconds):
        """Wait, and return whether predictions were asked for and all were answered."""
        before = self.answers.copy()
        time.sleep(seconds)
        return (self.answers - before).keys() == {200}
