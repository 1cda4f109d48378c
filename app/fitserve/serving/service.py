"""Everything that an API process holds, and the operations that span the registry and the store."""

from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

from sqlalchemy.exc import IntegrityError

from fitserve.errors import InvalidRequest, Overloaded, Unavailable
from fitserve.logs import log
from fitserve.registry import datasets, jobs, models
from fitserve.registry.blobs import storing, sweep_blobs
from fitserve.registry.database import Database
from fitserve.registry.log import forget
from fitserve.registry.queue import Queue
from fitserve.registry.records import AliasRecord, Record, now
from fitserve.schemas.base import validate
from fitserve.schemas.datasets import Dataset
from fitserve.schemas.keys import Caller
from fitserve.schemas.models import VersionDetails
from fitserve.schemas.predictions import BatchRequest
from fitserve.schemas.reports import AnyReport
from fitserve.schemas.training import Decision, Job, RetrainRequest, TrainRequest
from fitserve.serving.batch import check_batch
from fitserve.serving.callers import Callers
from fitserve.serving.subject import Subject, stored_report
from fitserve.serving.versions import Versions, parse_reference
from fitserve.settings import Settings
from fitserve.storage import Store
from fitserve.tables.stored import StoredTable
from fitserve.tables.uploads import Upload
from fitserve.training.plan import check_validation_dataset, make_plan
from fitserve.training.repeating import repeat_request


class Service:
    """Its methods block, and so belong in a thread."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.log = Database(settings, for_log=True)
        self.store = Store(settings)
        self.versions = Versions(self.database, self.store, settings.model_cache_bytes)
        self.callers = Callers(self.database, settings)
        self.is_ready = self.is_stopping = False
        self._queue = Queue(self.database)

    def add_dataset(self, upload: Upload, caller: Caller) -> Dataset:
        with storing(self.database, self.store, upload.blobs), self.database.writing() as session:
            record = datasets.add_dataset(session, upload, caller.id)
            return datasets.describe_datasets(session, Dataset, [record], caller)[0]

    def open_table(self, dataset_id: str, caller: Caller) -> StoredTable:
        with self.database.reading() as session:
            facts = datasets.get_facts(session, dataset_id, caller)
        return StoredTable(facts, self.store, self.settings)

    def submit(
        self,
        request: TrainRequest,
        upload: Upload | None,
        caller: Caller,
        key: str | None,
        job_id: str | None = None,
    ) -> Job:
        """Queue a training job. A request that is refused stores nothing, not even its upload."""
        facts = upload.facts if upload else self.open_table(request.dataset or "", caller).facts
        plan = make_plan(request, facts)
        if plan.params.tune and plan.params.seconds > (most := self.settings.fit_timeout_seconds):
            raise InvalidRequest(
                f"`params.time_limit` is {plan.params.seconds:g} seconds, and "
                f"FITSERVE_FIT_TIMEOUT_SECONDS would stop the job after {most:g}."
            )
        if other := request.validation.dataset:
            check_validation_dataset(plan, facts, self.open_table(other, caller).facts)
        if request.promote:
            with self.database.reading() as session:
                if session.get(AliasRecord, (request.name, models.LIVE)):
                    caller.require_scope("admin", "`promote`, which would move `live`,")
        stored = request.model_dump(mode="json", exclude_defaults=True, exclude={"rows"})
        stored |= {"dataset": facts.id, "algorithm": request.algorithm}
        with storing(self.database, self.store, upload.blobs) if upload else nullcontext():
            return self._enqueue(stored, upload, caller, key, job_id)

    def resubmit(
        self,
        name: str,
        request: RetrainRequest,
        upload: Upload | None,
        caller: Caller,
        key: str | None,
    ) -> Job:
        """Queue a version's request again, on other rows."""
        facts = upload.facts if upload else self.open_table(request.dataset or "", caller).facts
        subject = self.subject(f"{name}@{request.version}")
        repeated = repeat_request(subject.details, subject.served.artifact, request, facts)
        return self.submit(validate(TrainRequest, repeated | {"name": name}), upload, caller, key)

    def submit_batch(
        self, reference: str, request: BatchRequest, caller: Caller, key: str | None
    ) -> Job:
        """Queue a batch for the version that the reference names now."""
        route = self.versions.route(reference)
        served, table = route.served, self.open_table(request.dataset, caller)
        if request.threshold is None:
            request.threshold = route.routing.threshold
        check_batch(served.artifact, table, request, self.settings)
        stored = request.model_dump(mode="json", exclude_defaults=True)
        stored |= {"name": served.model, "version": served.version}
        return self._enqueue(stored, None, caller, key)

    def _enqueue(
        self,
        request: dict[str, Any],
        upload: Upload | None,
        caller: Caller,
        key: str | None,
        job_id: str | None = None,
    ) -> Job:
        used = request["dataset"], request.get("validation", {}).get("dataset")
        started = now()

        def enqueue() -> Job:
            with self.database.writing() as session:
                if upload:
                    datasets.add_dataset(session, upload, caller.id)
                for dataset_id in sorted(filter(None, used)):
                    datasets.get_dataset(session, dataset_id, caller, lock=True)
                job = self._queue.add(session, request, caller.id, key=key, job_id=job_id)
                # A repeat of an Idempotency-Key adds nothing, and so is never refused.
                is_new = job.created_at >= started
                if is_new and jobs.count_active(session)["queued"] > self.settings.max_queued_jobs:
                    raise Overloaded(
                        f"{self.settings.max_queued_jobs:,} jobs are waiting already. Try again "
                        "later, add workers, or raise FITSERVE_MAX_QUEUED_JOBS."
                    )
                return Job.model_validate(job)

        try:
            job = enqueue()
        except IntegrityError:
            # Another request with this key won the race, and its job is now there to be found.
            job = enqueue()
        log.info("job accepted", job=job.id, model=job.model)
        return job

    def subject(self, reference: str) -> Subject:
        route = self.versions.route(reference)
        served, threshold = route.served, route.routing.threshold
        with self.database.reading() as session:
            record = models.get_version(session, served.model, str(served.version))
            details = VersionDetails.model_validate(record.details)
        threshold = served.artifact.threshold if threshold is None else threshold
        report = partial(stored_report, self.database, served.model, str(served.version))
        evidence = partial(self.store.get, record.evidence_blob)
        return Subject(served, details, report, evidence, threshold)

    def report(self, reference: str, asked: Decision) -> AnyReport | None:
        """Return the validation's. Only deciding its labels anew needs the artifact loaded."""
        name, selector = parse_reference(reference)
        with self.database.reading() as session:
            alias = session.get(AliasRecord, (name, selector))
        if not asked.is_given and (not alias or alias.threshold is None):
            return stored_report(self.database, name, selector)
        subject = self.subject(reference)
        return subject.report_by(subject.decide(asked))

    def reclaim(self, deleted: Record | None = None, **names: Any) -> None:
        """After a deletion, free the blobs that nothing uses, and the log of a model or version."""
        # The deletion stands. What cannot be freed now, a worker's sweep frees later.
        with suppress(Unavailable):
            if names:
                self.versions.refresh()
                with self.log.writing() as session:
                    forget(session, **names)
            sweep_blobs(self.database, self.store, left_by=deleted)
