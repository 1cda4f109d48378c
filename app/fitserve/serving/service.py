"""Everything that an API process holds, and the operations that span the registry and the store."""

from typing import Any

from sqlalchemy.exc import IntegrityError

from fitserve.errors import InvalidRequest
from fitserve.evaluation.evidence import Evidence
from fitserve.registry import datasets, models
from fitserve.registry.blobs import put_blobs
from fitserve.registry.database import Database
from fitserve.registry.queue import Queue
from fitserve.registry.records import DatasetRecord
from fitserve.schemas.models import VersionDetails
from fitserve.schemas.predictions import BatchRequest
from fitserve.schemas.training import Job, TrainRequest
from fitserve.serving.assessment import Subject
from fitserve.serving.batch import check_batch
from fitserve.serving.versions import Versions
from fitserve.settings import Settings
from fitserve.storage import Store
from fitserve.tables.stored import StoredTable
from fitserve.tables.uploads import Upload
from fitserve.training.plan import check_validation_dataset, make_plan


class Service:
    """Its methods block, and so belong in a thread."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.database = Database(settings)
        self.store = Store(settings)
        self.versions = Versions(self.database, self.store, settings.model_cache_bytes)
        self.is_ready = False
        self._queue = Queue(self.database)

    def add_dataset(self, upload: Upload) -> DatasetRecord:
        put_blobs(self.database, self.store, upload.blobs)
        with self.database.writing() as session:
            return datasets.add_dataset(session, upload.facts)

    def open_table(self, dataset_id: str) -> StoredTable:
        with self.database.reading() as session:
            return StoredTable(datasets.get_facts(session, dataset_id), self.store, self.settings)

    def submit(
        self,
        request: TrainRequest,
        upload: Upload | None,
        key: str | None,
        job_id: str | None = None,
    ) -> Job:
        """Queue a training job. A request that is refused stores nothing, not even its upload."""
        facts = upload.facts if upload else self.open_table(request.dataset or "").facts
        plan = make_plan(request, facts)
        if plan.params.tune and plan.params.seconds > (most := self.settings.fit_timeout_seconds):
            raise InvalidRequest(
                f"`params.time_limit` is {plan.params.seconds:g} seconds, and "
                f"FITSERVE_FIT_TIMEOUT_SECONDS would stop the job after {most:g}."
            )
        if other := request.validation.dataset:
            check_validation_dataset(plan, facts, self.open_table(other).facts)
        stored = request.model_dump(mode="json", exclude_defaults=True, exclude={"rows"})
        stored |= {"dataset": facts.id, "algorithm": request.algorithm}
        if upload:
            put_blobs(self.database, self.store, upload.blobs)
        return self._enqueue(stored, upload, key, job_id)

    def submit_batch(self, reference: str, request: BatchRequest, key: str | None) -> Job:
        """Queue a batch for the version that the reference names now."""
        served = self.versions.get(reference)
        check_batch(served.artifact, self.open_table(request.dataset), request, self.settings)
        stored = request.model_dump(mode="json", exclude_defaults=True)
        return self._enqueue(stored | {"name": served.model, "version": served.version}, None, key)

    def _enqueue(
        self,
        request: dict[str, Any],
        upload: Upload | None,
        key: str | None,
        job_id: str | None = None,
    ) -> Job:
        used = request["dataset"], request.get("validation", {}).get("dataset")

        def enqueue() -> Job:
            with self.database.writing() as session:
                if upload:
                    datasets.add_dataset(session, upload.facts)
                for dataset_id in sorted(filter(None, used)):
                    datasets.get_dataset(session, dataset_id, lock=True)
                return Job.model_validate(self._queue.add(session, request, key=key, job_id=job_id))

        try:
            return enqueue()
        except IntegrityError:
            # Another request with this key won the race, and its job is now there to be found.
            return enqueue()

    def subject(self, reference: str) -> Subject:
        served = self.versions.get(reference)
        with self.database.reading() as session:
            record = models.get_version(session, served.model, str(served.version))
            details = VersionDetails.model_validate(record.details)
        return Subject(served, details, Evidence.load(self.store.get(record.evidence_blob)))
