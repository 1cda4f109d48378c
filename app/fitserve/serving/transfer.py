"""Takes a version out of the registry as one file, and puts such a file in."""

from pathlib import Path
from uuid import uuid4

from fitserve.errors import TooLarge
from fitserve.processes import Crash, OutOfMemory, OutOfTime
from fitserve.registry import models
from fitserve.registry.blobs import put_blobs
from fitserve.registry.records import JobRecord, VersionRecord, now
from fitserve.scoring.demands import refusal
from fitserve.serving.package import write_package
from fitserve.serving.service import Service
from fitserve.serving.vetting import Vetted, vet_file
from fitserve.settings import MIB, Settings
from fitserve.tables.uploads import HELPERS

_SECONDS_TO_CHECK = 120


def export_file(service: Service, name: str, selector: str) -> tuple[int, bytes]:
    """Return the number of the version that the selector names, and its file."""
    with service.database.reading() as session:
        record = models.get_version(session, name, selector)
        details, report = record.details, record.report
    artifact, evidence = map(service.store.get, (record.artifact_blob, record.evidence_blob))
    return record.version, write_package(artifact, details, report, evidence)


def import_file(service: Service, name: str, source: Path) -> int:
    """Publish a file as a model's next version, and return its number."""
    vetted = vet_apart(source, service.settings)
    put_blobs(service.database, service.store, vetted.blobs)
    version, started = VersionRecord(**vetted.fields), now()
    job = JobRecord(
        id=uuid4().hex,
        kind="import",
        model=name,
        dataset=version.details["dataset"],
        request={"name": name},
        created_at=started,
        started_at=started,
    )
    with service.database.writing() as session:
        session.add(job)
        models.publish_version(session, job, version)
    service.versions.refresh()
    return version.version


def vet_apart(source: Path, settings: Settings) -> Vetted:
    """Check a file in a child process, where it can neither stall nor crash the API."""
    memory = settings.upload_memory_bytes
    try:
        vetted = HELPERS.run(
            vet_file, (source, settings.max_columns), memory_bytes=memory, seconds=_SECONDS_TO_CHECK
        )
    except OutOfMemory as error:
        raise TooLarge(
            f"Checking the file passed the limit of {memory // MIB:,} MiB of memory. If you trust "
            "the file, raise FITSERVE_UPLOAD_MEMORY_BYTES."
        ) from error
    except OutOfTime as error:
        raise refusal(f"checking it took over {_SECONDS_TO_CHECK} seconds") from error
    except Crash as error:
        raise refusal(f"the process that checked it {error}") from error
    assert vetted is not None
    return vetted
