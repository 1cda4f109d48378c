"""What every worker does beside its jobs: show that it lives, take over from the dead, tidy up."""

import shutil
from datetime import timedelta
from threading import Event
from time import monotonic

from dbos import DBOS
from sqlalchemy import delete, select

from fitserve.errors import FitserveError
from fitserve.logs import log, log_fault
from fitserve.registry import jobs
from fitserve.registry.blobs import GRACE, sweep_blobs
from fitserve.registry.database import Database, upsert
from fitserve.registry.log import sweep_log
from fitserve.registry.records import JobRecord, WorkerRecord, now
from fitserve.registry.vacancies import clear_vacancies
from fitserve.settings import Settings
from fitserve.storage import Store

_SECONDS_BETWEEN_SWEEPS = 600
_ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class Upkeep:
    def __init__(
        self, worker_id: str, settings: Settings, database: Database, store: Store
    ) -> None:
        self._id, self._settings, self._database, self._store = worker_id, settings, database, store
        self._log = Database(settings, for_log=True)
        self._timeout = timedelta(seconds=settings.worker_timeout_seconds)

    def beat(self) -> None:
        with self._database.writing() as session:
            upsert(session, WorkerRecord, {"id": self._id}, seen_at=now())

    def sign_off(self) -> None:
        """Let the next worker take over at once, without waiting for a timeout."""
        with self._database.writing() as session:
            session.execute(delete(WorkerRecord).filter_by(id=self._id))

    def watch(self, stopping: Event) -> None:
        reap_from = 0.0
        while not stopping.is_set():
            try:
                self.beat()
                if monotonic() >= reap_from:
                    self._reap()
            except Exception as error:
                # After an outage every worker looks dead, until each has had time to beat.
                reap_from = monotonic() + self._timeout.total_seconds()
                log.warning("heartbeat failed", cause=type(error).__name__)
            stopping.wait(self._timeout.total_seconds() / 8)

    def tidy(self, stopping: Event) -> None:
        while not stopping.wait(_SECONDS_BETWEEN_SWEEPS):
            try:
                self._sweep()
            except Exception as error:
                log_fault(error, task="sweep")

    def _reap(self) -> None:
        # Workflows first: a worker beats before it takes any, so none is missed as living.
        running = DBOS.list_workflows(status="PENDING", load_input=False, load_output=False)
        with self._database.writing() as session:
            session.execute(
                delete(WorkerRecord).where(WorkerRecord.seen_at < now() - self._timeout)
            )
            living = set(session.scalars(select(WorkerRecord.id)))
            active = select(JobRecord.id).where(JobRecord.status.in_(jobs.ACTIVE))
            oldest = list(session.scalars(active.order_by(JobRecord.serial).limit(200)))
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
        with self._database.writing() as session:
            clear_vacancies(session)
        sweep_log(self._database, self._log)
        cutoff = now() - GRACE
        old = DBOS.list_workflows(
            completed_before=cutoff.isoformat(), limit=1000, load_input=False, load_output=False
        )
        if old:
            DBOS.delete_workflows([workflow.workflow_id for workflow in old])
        # Only a process that was killed leaves anything here.
        for folder in self._settings.folder("scratch").iterdir():
            if folder.stat().st_mtime < cutoff.timestamp():
                shutil.rmtree(folder, ignore_errors=True)
