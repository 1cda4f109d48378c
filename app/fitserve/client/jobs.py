"""Starting jobs once only, and following them."""

from collections.abc import Mapping
from itertools import islice
from math import inf
from time import monotonic
from typing import Any
from uuid import uuid4

from fitserve.client.connection import Connection, to_path
from fitserve.client.failures import JobFailed, warn
from fitserve.client.options import OnJob
from fitserve.errors import InvalidRequest, quote
from fitserve.schemas.training import Job, JobStatus

# Well within the time for which proxies let a request wait.
_SECONDS_A_POLL, _SECONDS_A_PROGRESS = 20, 0.25
# A job outlives a restart of the server, so waiting for it should too.
_RETRIES_WHILE_WAITING = 8


class Jobs(Connection):
    def jobs(
        self, *, model: str | None = None, status: JobStatus | None = None, limit: int | None = None
    ) -> list[Job]:
        """Return the jobs, the newest first."""
        return list(islice(self._list(Job, "/jobs", model=model, status=status), limit))

    def job(self, job: Job | str) -> Job:
        """Return a job as it is now."""
        return self._call(Job, "GET", _path(job))

    def wait(
        self, job: Job | str, *, on_progress: OnJob | None = None, timeout_seconds: float = inf
    ) -> Job:
        """Return the job once it has succeeded, or raise `JobFailed`.

        After a `TimeoutError` or Ctrl-C, it goes on running.
        """
        path, deadline = _path(job), monotonic() + timeout_seconds
        poll = min(
            _SECONDS_A_PROGRESS if on_progress else _SECONDS_A_POLL, self._timeout_seconds / 2
        )
        retries = self._retries and max(self._retries, _RETRIES_WHILE_WAITING)
        if on_progress and isinstance(job, Job):
            on_progress(job)
        while True:
            query = {"wait": round(max(0, min(poll, deadline - monotonic())), 3)}
            job = self._call(Job, "GET", path, query=query, retries=retries)
            if on_progress:
                on_progress(job)
            if job.has_ended:
                break
            if monotonic() >= deadline:
                raise TimeoutError(f"Job {job.id} is still {job.status}.")
        if job.status != "succeeded":
            raise JobFailed(job)
        warn(job.warnings)
        return job

    def cancel(self, job: Job | str) -> Job:
        return self._call(Job, "POST", f"{_path(job)}/cancel", is_repeatable=True)

    def _start(
        self,
        path: str,
        body: Mapping[str, Any],
        wait: bool,
        on_progress: OnJob | None,
        key: str | None = None,
    ) -> Job:
        if key and not (key.isascii() and key.isprintable() and key == key.strip()):
            raise InvalidRequest(
                f"The idempotency key {quote(key)} must be printable ASCII, with no outer spaces."
            )
        headers = {"Idempotency-Key": key or uuid4().hex}
        job = self._call(Job, "POST", path, body, headers=headers, is_repeatable=True)
        return self.wait(job, on_progress=on_progress) if wait else job


def _path(job: Job | str) -> str:
    return to_path("/jobs/{}", job if isinstance(job, str) else job.id)
