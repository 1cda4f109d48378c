"""What every worker does beside its jobs: show that it lives, take over from the dead, tidy up."""

from contextlib import suppress
from datetime import timedelta
from threading import Event
from time import monotonic

from dbos import DBOS
from sqlalchemy import ColumnElement, delete, or_, select

from fitserve.errors import FitserveError, Unavailable
from fitserve.leftovers import clear_leftovers, find_abandoned, hold
from fitserve.logs import log, log_fault
from fitserve.registry import jobs
from fitserve.registry.blobs import GRACE, sweep_blobs
from fitserve.registry.database import Database, upsert
from fitserve.registry.log import sweep_log
from fitserve.registry.records import JobRecord, WorkerRecord, now
from fitserve.registry.vacancies import clear_vacancies
from fitserve.settings import Settings
from fitserve.storage import Store

_SECONDS_BETWEEN_SWEEPS, _SECONDS_BETWEEN_TIDYINGS = 600, 5
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class Upkeep:
    def __init__(
        self, worker_id: str, settings: Settings, database: Database, store: Store
    ) -> None:
        self._id, self._settings, self._database, self._store = worker_id, settings, database, store
        self._log = Database(settings, for_log=True)
        # A worker on this machine whose mark is free has died, and need not be waited for.
        self._marks = settings.folder("workers")
        with suppress(OSError):
            (self._marks / worker_id).touch()
            hold(self._marks / worker_id)
        self._timeout = timedelta(seconds=settings.worker_timeout_seconds)

    def beat(self) -> None:
        with self._database.writing() as session:
            upsert(session, WorkerRecord, {"id": self._id}, seen_at=now())

    def sign_off(self) -> None:
        """Let the next worker take over at once, without waiting for a timeout."""
        with self._database.writing() as session:
            session.execute(delete(WorkerRecord).filter_by(id=self._id))
        (self._marks / self._id).unlink(missing_ok=True)

    def watch(self, stopping: Event) -> None:
        reap_from, last = 0.0, monotonic()
        while not stopping.is_set():
            try:
                self.beat()
                # After an outage every worker looks dead, until each has had time to beat.
                if monotonic() > last + self._timeout.total_seconds() / 2:
                    reap_from = monotonic() + self._timeout.total_seconds() / 2
                last = monotonic()
                self._reap(trusts_silence=last >= reap_from)
            except Exception as error:
                log.warning("heartbeat failed", cause=type(error).__name__)
            stopping.wait(self._timeout.total_seconds() / 8)

    def tidy(self, stopping: Event) -> None:
        due = monotonic() + _SECONDS_BETWEEN_SWEEPS / 10
        while not stopping.wait(_SECONDS_BETWEEN_TIDYINGS):
            try:
                clear_leftovers(self._settings.folder("scratch"))
                if monotonic() > due:
                    due = monotonic() + _SECONDS_BETWEEN_SWEEPS
                    with suppress(Unavailable):
                        self._sweep()
            except Exception as error:
                log_fault(error, task="sweep")

    def _reap(self, *, trusts_silence: bool) -> None:
        # Workflows first: a worker beats before it takes any, so none is missed as living.
        running = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        marks = list(find_abandoned(self._marks.iterdir()))
        is_dead: list[ColumnElement[bool]] = [WorkerRecord.id.in_([mark.name for mark in marks])]
        if trusts_silence:
            is_dead.append(WorkerRecord.seen_at < now() - self._timeout)
        with self._database.writing() as session:
            session.execute(delete(WorkerRecord).where(or_(*is_dead)))
            living = set(session.scalars(select(WorkerRecord.id)))
            active = select(JobRecord.id).where(JobRecord.status.in_(jobs.ACTIVE))
            oldest = list(session.scalars(active.order_by(JobRecord.serial).limit(200)))
        for mark in marks:
            mark.unlink(missing_ok=True)
        if dead := sorted({one.executor_id for one in running if one.executor_id} - living):
            log.info("taking over jobs", workers=dead)
            DBOS.recover_workflows(dead)

        # A workflow can end without a word to its job: an outage outlasted it, say.
        ended = oldest and DBOS.list_workflows(
            workflow_ids=oldest, status=_ENDED, load_input=False, load_output=False
        )
        for workflow in ended or []:
            with self._database.writing() as session:
                job = jobs.get_job(session, workflow.workflow_id, lock=True)
                if job.status in jobs.ACTIVE:
                    jobs.fail_job(
                        job, FitserveError("The worker could not finish the job. Submit it again.")
                    )

    def _sweep(self) -> None:
        sweep_blobs(self._database, self._store)
        self._store.clear_unfinished()
        with self._database.writing() as session:
            clear_vacancies(session)
        sweep_log(self._database, self._log)
        cutoff = now() - GRACE
        old = DBOS.list_workflows(
            completed_before=cutoff.isoformat(), limit=1000, load_input=False, load_output=False
        )
        if old:
            DBOS.delete_workflows([workflow.workflow_id for workflow in old])
