"""Carries one job from its start to its end."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from math import inf
from threading import Event, Lock
from time import monotonic
from typing import Any, TypeVar

from fitserve.errors import FitFailed, FitserveError, OutOfReach, Unavailable
from fitserve.logs import log, log_fault
from fitserve.processes import Crash, OutOfMemory, OutOfTime, Supervisor, call_by_name
from fitserve.registry import datasets, jobs, models, vacancies
from fitserve.registry.blobs import storing
from fitserve.registry.database import Database
from fitserve.registry.jobs import Attempt
from fitserve.registry.publishing import publish_version
from fitserve.registry.records import VersionRecord
from fitserve.schemas.keys import ADMIN
from fitserve.schemas.predictions import BatchRequest
from fitserve.schemas.training import TrainRequest
from fitserve.settings import MIB, Settings
from fitserve.storage import Store, digest_of
from fitserve.tables.uploads import Upload
from fitserve.training.outcome import Trained

Result = TypeVar("Result")
_CHILD, _BATCH = "fitserve.worker.child", "fitserve.serving.batch"
FITS = Supervisor(preload=[_BATCH, _CHILD])
_SECONDS_BETWEEN_WRITES = _SECONDS_BETWEEN_OFFERS = 0.25


@dataclass
class JobRunner:
    settings: Settings
    database: Database
    store: Store
    stopping: Event = field(default_factory=Event)
    _last_chances: Lock = field(default_factory=Lock)

    def run(self, job_id: str) -> None:
        """Safe to repeat: only a job's latest attempt can change it, and only until it ends."""
        with suppress(_Stopping):
            # A job that kills its worker takes the others with it. Their last tries are made one at
            # a time, so that it alone is failed.
            is_suspect = self._patiently(self._is_suspect, job_id, seconds=inf)
            with self._last_chances if is_suspect else nullcontext():
                self._try(job_id)

    def _try(self, job_id: str) -> None:
        cause = "its worker died"
        while not self.stopping.is_set():
            attempt = self._patiently(self._start, job_id, cause, seconds=inf)
            if attempt is None:
                return
            log.info("job started", attempt=attempt.number)
            try:
                if not self._carry_out(attempt):
                    self._release(attempt)
                return
            except Crash as crash:
                cause = f"the fit's process {crash}"
                log.warning("fit crashed", cause=cause)
            except _Stopping:
                self._release(attempt)
            except Exception as error:
                failure = error if isinstance(error, FitserveError) else log_fault(error)
                self._patiently(self._fail, attempt, failure, seconds=inf)
                return

    def _is_suspect(self, job_id: str) -> bool:
        with self.database.reading() as session:
            job = jobs.get_job(session, job_id)
        return job.status == "running" and job.crashes + 2 == jobs.MAX_CRASHES

    def help_searches(self, is_idle: Callable[[], bool]) -> None:
        """Lend this worker's cores to another's search, whenever it has no job of its own."""
        given_up = None
        while not self.stopping.wait(_SECONDS_BETWEEN_OFFERS):
            with suppress(FitserveError, Crash, OutOfMemory):
                with self.database.reading() as session:
                    attempt = vacancies.find_search(session) if is_idle() else None
                if attempt is None or attempt == given_up:
                    continue
                given_up = attempt
                self._help(attempt, is_idle)
                given_up = attempt if is_idle() else None

    def _help(self, attempt: Attempt, is_idle: Callable[[], bool]) -> None:
        def keep_going(*_: object) -> bool:
            with self.database.reading() as session:
                is_running = jobs.held_job(session, attempt, lock=False)
            return bool(is_running) and is_idle() and not self.stopping.is_set()

        arguments = _CHILD, "help_search", self.settings, *self._load(attempt)[1], attempt
        FITS.run(
            call_by_name,
            arguments,
            memory_bytes=self.settings.most_fit_bytes,
            keep_going=keep_going,
        )

    def _start(self, job_id: str, cause: str) -> Attempt | None:
        with self.database.writing() as session:
            return jobs.start_job(session, job_id, cause)

    def _carry_out(self, attempt: Attempt) -> bool:
        """Return whether the job was finished, rather than cancelled or handed back."""
        kind, arguments = self._patiently(self._load, attempt)
        if kind == "train":
            if trained := self._patiently(
                self._supervise, attempt, _CHILD, "fit", *arguments, attempt
            ):
                self._patiently(self._publish, attempt, trained)
            return bool(trained)
        with self.settings.scratch_file() as path:
            if result := self._patiently(
                self._supervise, attempt, _BATCH, "predict_dataset", *arguments, path
            ):
                self._patiently(self._store_result, attempt, result)
            return bool(result)

    def _supervise(self, attempt: Attempt, module: str, function: str, *inputs: object) -> Any:
        shown, shown_at = 0.0, monotonic()

        def keep_going(progress: float, best: dict[str, Any] | None) -> bool:
            nonlocal shown, shown_at
            is_due = progress > shown and monotonic() - shown_at > _SECONDS_BETWEEN_WRITES
            # A fit needs no database, so it goes on through an outage.
            with (
                suppress(Unavailable),
                (self.database.writing if is_due else self.database.reading)() as session,
            ):
                if not (job := jobs.held_job(session, attempt, lock=is_due)):
                    return False
                if is_due:
                    job.progress, shown, shown_at = round(progress, 3), progress, monotonic()
                    job.best = best
            return not self.stopping.is_set()

        memory, seconds = self.settings.most_fit_bytes, self.settings.fit_timeout_seconds
        arguments = module, function, self.settings, *inputs
        try:
            return FITS.run(
                call_by_name, arguments, memory_bytes=memory, seconds=seconds, keep_going=keep_going
            )
        except OutOfTime as error:
            raise FitFailed(
                f"The job passed its time limit of {seconds:g} seconds. Use fewer rows or a "
                "smaller model, or raise FITSERVE_FIT_TIMEOUT_SECONDS."
            ) from error
        except OutOfMemory as error:
            raise FitFailed(
                f"The job passed its memory limit of {memory // MIB:,} MiB. Use fewer rows or a "
                "smaller model, or raise FITSERVE_FIT_MEMORY_BYTES."
            ) from error

    def _load(self, attempt: Attempt) -> tuple[str, tuple[object, ...]]:
        with self.database.reading() as session:
            job = jobs.get_job(session, attempt.job_id)
            if job.kind == "batch":
                version = models.get_version(session, job.model, str(job.version))
                fields = {k: v for k, v in job.request.items() if k in BatchRequest.model_fields}
                facts = datasets.get_facts(session, job.dataset, ADMIN)
                return job.kind, (version.artifact_blob, BatchRequest(**fields), facts)
            request = TrainRequest.model_validate(job.request)
            names = filter(None, (request.dataset, request.validation.dataset))
            return job.kind, (request, [datasets.get_facts(session, name, ADMIN) for name in names])

    def _store_result(self, attempt: Attempt, result: Upload) -> None:
        with storing(self.database, self.store, result.blobs), self.database.writing() as session:
            if job := jobs.held_job(session, attempt):
                job.result = datasets.add_dataset(session, result, job.key).id
                jobs.finish_job(job, result.facts.warnings)
                log.info("job succeeded", result=job.result)

    def _publish(self, attempt: Attempt, trained: Trained) -> None:
        artifact, evidence = digest_of(trained.artifact), digest_of(trained.evidence)
        blobs = {artifact: trained.artifact, evidence: trained.evidence}
        version = VersionRecord(
            **{name: trained.details[name] for name in ("task", "algorithm", "metrics")},
            artifact_blob=artifact,
            evidence_blob=evidence,
            details=trained.details,
            report=trained.report,
        )
        with storing(self.database, self.store, blobs), self.database.writing() as session:
            if job := jobs.held_job(session, attempt):
                publish_version(session, job, version, trained.verdict)
                log.info("job succeeded", model=job.model, version=job.version)

    def _fail(self, attempt: Attempt, error: FitserveError) -> None:
        with self.database.writing() as session:
            if job := jobs.held_job(session, attempt):
                jobs.fail_job(job, error)
                log.info("job failed", code=error.code)

    def _release(self, attempt: Attempt) -> None:
        """Hand the job back if it is still ours, so that its next start counts as no crash."""
        with suppress(Unavailable), self.database.writing() as session:
            if job := jobs.held_job(session, attempt):
                job.status, job.progress = "queued", 0.0

    def _patiently(
        self, action: Callable[..., Result], *arguments: object, seconds: float | None = None
    ) -> Result:
        """Repeat an action through an outage of the database or the store, or a full disk."""
        deadline, pause = inf, 0.5
        while True:
            try:
                return action(*arguments)
            except OutOfReach as error:
                deadline = min(deadline, monotonic() + (seconds or self.settings.outage_seconds))
                if monotonic() > deadline:
                    raise
                log.warning("job waits", cause=str(error))
                if self.stopping.wait(pause := min(2 * pause, 5)):
                    raise _Stopping from error


class _Stopping(Exception):
    """The worker was told to stop while a job waited."""
