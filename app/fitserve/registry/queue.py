"""Puts jobs on the durable queue, which DBOS keeps in the registry's own database."""

from typing import Any
from uuid import uuid4

from dbos import DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions
from sqlalchemy import select
from sqlalchemy.orm import Session

from fitserve.errors import InvalidRequest
from fitserve.registry.database import Database
from fitserve.registry.jobs import ACTIVE
from fitserve.registry.records import JobRecord
from fitserve.schemas.algorithms import AUTO

APPLICATION = "fitserve"
# A constant: DBOS's default, a hash of the code, would strand queued jobs at each upgrade.
APPLICATION_VERSION = "1"
# Searches run to their time limits, so they have slots of their own and hold up no other job.
QUEUES = FITS, SEARCHES = "training", "searches"
WORKFLOW = "train"


class Queue:
    def __init__(self, database: Database) -> None:
        self._client = DBOSClient(
            system_database_engine=database.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=APPLICATION,
            retry_connection_errors=False,
            lazy=True,
        )

    def add(
        self,
        session: Session,
        request: dict[str, Any],
        owner: str,
        *,
        key: str | None,
        job_id: str | None,
    ) -> JobRecord:
        """Record and enqueue a job in the caller's transaction, or return the one of this key.

        A request that names a `version` is a batch for it to predict.
        """
        key = key and f"{owner} {key}"
        if key and (job := session.scalar(select(JobRecord).filter_by(idempotency_key=key))):
            if job.request != request:
                raise InvalidRequest(
                    f"This Idempotency-Key belongs to job {job.id}, whose request was different. "
                    "Use a new key for a new request."
                )
            return job
        job = JobRecord(
            id=job_id or uuid4().hex,
            idempotency_key=key,
            key=owner,
            kind="batch" if "version" in request else "train",
            model=request["name"],
            version=request.get("version"),
            dataset=request["dataset"],
            request=request,
        )
        session.add(job)
        session.flush()
        self._enqueue(session, job)
        return job

    def add_unfinished(self, session: Session) -> None:
        """Enqueue the jobs that were queued or running in another installation, in their order."""
        active = select(JobRecord).where(JobRecord.status.in_(ACTIVE))
        for job in session.scalars(active.order_by(JobRecord.serial)).all():
            job.status, job.progress, job.best = "queued", 0.0, None
            self._enqueue(session, job)

    def _enqueue(self, session: Session, job: JobRecord) -> None:
        request = job.request
        is_search = request.get("algorithm") == AUTO or request.get("params", {}).get("tune")
        options = EnqueueOptions(
            workflow_name=WORKFLOW,
            queue_name=SEARCHES if is_search else FITS,
            workflow_id=job.id,
            app_version=APPLICATION_VERSION,
        )
        self._client.enqueue_in_transaction(session, options, job.id)
