"""Schemathesis over every operation: no fault of the server, and no answer off the schema."""

import json
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from random import Random

import hypothesis
import requests
import schemathesis
from hypothesis.errors import Unsatisfiable
from schemathesis.checks import not_a_server_error
from schemathesis.errors import FailureGroup
from schemathesis.specs.openapi import checks

from tests.support.server import KEY, wait_until
from tests.support.steering import Steering

# A made-up fit may be of any size. A server for these runs stops it early.
LIMITS = {"fit_timeout_seconds": 20, "fit_memory_bytes": 2**30}
_CHECKS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_headers_conformance,
    checks.response_schema_conformance,
]


@dataclass
class Findings:
    statuses: dict = field(default_factory=lambda: defaultdict(Counter))
    """By operation, the number of answers of each status."""
    jobs: Counter = field(default_factory=Counter)
    """The number that ended with each error code, or else status."""
    faults: list = field(default_factory=list)


def check_contract(server, *, seed, examples, rounds=1):
    """In each round, an operation gets up to `examples` valid requests, and as many invalid.

    One that takes a body gets four times as many.
    """
    schema = schemathesis.openapi.from_dict(server.get("/openapi.json"))
    operations = [result.ok() for result in schema.get_all_operations()]
    steering, random, found = Steering(server), Random(seed), Findings()
    with requests.Session() as session:
        session.trust_env = False
        for _ in range(rounds):
            cases = [case for one in operations for case in _make_cases(one, random, examples)]
            random.shuffle(cases)
            for case in cases:
                steering.steer(random, case)
                _send(case, server, session, found, has_key=random.random() < 0.98)
            wait_until(lambda: not any(_jobs(server, "queued") + _jobs(server, "running")), 600)
    found.jobs.update(job["error_code"] or job["status"] for job in _jobs(server))
    lines = server.output.splitlines()
    found.faults += [json.loads(one)["exception"] for one in lines if '"event": "fault"' in one]
    return found


def _make_cases(operation, random, examples):
    cases = []
    for mode in schemathesis.GenerationMode:

        @hypothesis.seed(random.getrandbits(64))
        @hypothesis.settings(
            max_examples=examples * (4 if operation.body else 1),
            phases=[hypothesis.Phase.generate],
            database=None,
            deadline=None,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        @hypothesis.given(operation.as_strategy(mode))
        def collect(case):
            cases.append(case)

        # An operation that takes nothing cannot be asked wrongly.
        with suppress(Unsatisfiable):
            collect()
    return cases


def _add_key(request):
    request.headers["Authorization"] = f"Bearer {KEY}"
    return request


def _send(case, server, session, found, *, has_key):
    auth = _add_key if has_key else None
    response = case.call(server.url, session, auth=auth, timeout=120, allow_redirects=False)
    found.statuses[case.operation.label][response.status_code] += 1
    try:
        case.validate_response(response, _CHECKS)
    except FailureGroup as failures:
        found.faults.append(f"{case.operation.label}: {failures.message[:2000]}")


def _jobs(server, status=None):
    page, jobs = {"next": ""}, []
    while (cursor := page["next"]) is not None:
        query = {name: value for name, value in (("cursor", cursor), ("status", status)) if value}
        jobs += (page := server.get("/jobs", **query))["items"]
    return jobs
