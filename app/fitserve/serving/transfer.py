"""Takes a version out of the registry as one file, and puts such a file in."""

from importlib import import_module
from pathlib import Path
from uuid import uuid4

from msgspec.structs import replace

from fitserve.errors import InvalidRequest, TooLarge
from fitserve.processes import Crash, OutOfMemory, OutOfTime, Stopped
from fitserve.registry.blobs import storing
from fitserve.registry.publishing import publish_version
from fitserve.registry.records import JobRecord, VersionRecord, now
from fitserve.schemas.keys import Caller
from fitserve.scoring.archive import dump_artifact
from fitserve.scoring.demands import refusal
from fitserve.serving.helpers import load_served
from fitserve.serving.package import write_package
from fitserve.serving.service import Service
from fitserve.serving.versions import Identity
from fitserve.serving.vetting import Vetted, vet_file
from fitserve.settings import MIB, Settings
from fitserve.tables.uploads import HELPERS

_SECONDS_TO_CHECK, _SECONDS_FOR_ONNX = 120, 600


def export_file(service: Service, name: str, selector: str, target: Path) -> int:
    """Write the version that the selector names, with an alias's threshold. Return its number."""
    subject = service.subject(f"{name}@{selector}")
    details = subject.details.model_copy(update=subject.as_decided).model_dump(mode="json")
    names = {"model", "version"}
    report = subject.report.model_dump(mode="json", exclude=names) if subject.report else None
    artifact = dump_artifact(replace(subject.served.artifact, threshold=subject.threshold))
    target.write_bytes(write_package(artifact, details, report, subject.load_evidence()))
    return subject.served.version


def export_onnx(service: Service, name: str, selector: str, target: Path) -> int:
    """Write it as ONNX, with the threshold of an alias that names it, in a child process."""
    route, memory = (
        service.versions.route(f"{name}@{selector}"),
        service.settings.upload_memory_bytes,
    )
    served = route.served
    arguments = (name, served.version, served.blob), route.routing.threshold, target
    failure = InvalidRequest(
        f"This version could not be written and checked as ONNX in {_SECONDS_FOR_ONNX} seconds "
        f"and {memory // MIB:,} MiB. Use `format=fitserve`."
    )
    HELPERS.call(
        _write_onnx,
        arguments,
        {Stopped: lambda _: failure},
        memory_bytes=memory,
        seconds=_SECONDS_FOR_ONNX,
    )
    return served.version


def _write_onnx(version: Identity, threshold: float | None, target: Path) -> None:
    artifact, name = load_served(version).artifact, f"{version[0]}@{version[1]}"
    to_onnx = import_module("fitserve.onnx_export").to_onnx
    target.write_bytes(to_onnx(artifact, name=name, threshold=threshold))


def import_file(service: Service, name: str, source: Path, caller: Caller) -> int:
    """Publish a file as a model's next version, and return its number."""
    vetted = vet_apart(source, service.settings)
    version, started = VersionRecord(**vetted.fields), now()
    job = JobRecord(
        id=uuid4().hex,
        kind="import",
        key=caller.id,
        model=name,
        dataset=version.details["dataset"],
        request={"name": name},
        created_at=started,
        started_at=started,
    )
    with (
        storing(service.database, service.store, vetted.blobs),
        service.database.writing() as session,
    ):
        session.add(job)
        publish_version(session, job, version)
    service.versions.refresh()
    return version.version


def vet_apart(source: Path, settings: Settings) -> Vetted:
    """Check a file in a child process, where it can neither stall nor crash the API."""
    return HELPERS.call(
        vet_file,
        (source, settings.max_columns),
        {
            OutOfMemory: lambda cause: TooLarge(
                f"Checking the file {cause}. If you trust the file, raise "
                "FITSERVE_UPLOAD_MEMORY_BYTES."
            ),
            OutOfTime: lambda cause: refusal(f"checking it {cause}"),
            Crash: lambda cause: refusal(f"the process that checked it {cause}"),
        },
        memory_bytes=settings.upload_memory_bytes,
        seconds=_SECONDS_TO_CHECK,
    )
