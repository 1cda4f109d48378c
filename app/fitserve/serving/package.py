"""A version as one file: its artifact's zip, with its details, report and evidence added."""

from dataclasses import dataclass
from io import BytesIO
from typing import Any, TypeVar
from zipfile import ZipFile, ZipInfo

import orjson
from pydantic import TypeAdapter, ValidationError

from fitserve.errors import quote
from fitserve.evaluation.evidence import Evidence
from fitserve.schemas.base import describe
from fitserve.schemas.models import VersionDetails
from fitserve.schemas.reports import AnyReport, ClassificationReport, RegressionReport
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.checks import read_artifact
from fitserve.scoring.demands import need, refusal, refusing
from fitserve.scoring.entries import Entries
from fitserve.serving.agreement import check_details, check_evidence, check_report
from fitserve.settings import MIB

Document = TypeVar("Document")

_DETAILS, _REPORT, _EVIDENCE = "details.json", "report.json", "evidence.npz"
# The API parses these documents again whenever it shows them.
_MOST_DOCUMENT_BYTES = 64 * MIB
_DETAILS_SCHEMA = TypeAdapter(VersionDetails)
_CLASSIFICATION: TypeAdapter[AnyReport | None] = TypeAdapter(ClassificationReport | None)
_REGRESSION: TypeAdapter[AnyReport | None] = TypeAdapter(RegressionReport | None)


@dataclass(frozen=True)
class Package:
    artifact: Artifact
    details: VersionDetails
    report: AnyReport | None
    evidence: Evidence


def write_package(
    artifact: bytes, details: dict[str, Any], report: dict[str, Any] | None, evidence: bytes
) -> bytes:
    buffer = BytesIO(artifact)
    with ZipFile(buffer, "a") as archive:
        archive.writestr(ZipInfo(_DETAILS), orjson.dumps(details))
        archive.writestr(ZipInfo(_REPORT), orjson.dumps(report))
        archive.writestr(ZipInfo(_EVIDENCE), evidence)
    return buffer.getvalue()


def read_package(content: bytes) -> Package:
    """Open an untrusted file, and check each part and that they agree."""
    entries = Entries(content)
    artifact = read_artifact(entries)
    details = _read_document(entries, _DETAILS, _DETAILS_SCHEMA)
    report = _read_document(entries, _REPORT, _CLASSIFICATION if artifact.classes else _REGRESSION)
    evidence = _read_evidence(Entries(entries.take(_EVIDENCE)))
    check_details(details, artifact)
    check_report(report, details, artifact)
    return Package(artifact, details, report, check_evidence(evidence, report, artifact))


def _read_document(entries: Entries, name: str, schema: TypeAdapter[Document]) -> Document:
    text = entries.take(name)
    need(len(text) <= _MOST_DOCUMENT_BYTES, f"{name} is over {_MOST_DOCUMENT_BYTES // MIB} MiB")
    # The registry keeps JSON as orjson writes it, with no NaN and no number of over 64 bits.
    with refusing(f"{name} is not plain JSON", orjson.JSONDecodeError, orjson.JSONEncodeError):
        text = orjson.dumps(orjson.loads(text))
    try:
        return schema.validate_json(text, strict=True)
    except ValidationError as error:
        faults = describe(error.errors(include_url=False)).removesuffix(".")
        raise refusal(f"in {name}, {faults}") from error


def _read_evidence(entries: Entries) -> Evidence:
    arrays = {name.removesuffix(".npy"): entries.take_array(name) for name in list(entries.left)}
    try:
        return Evidence.from_arrays(arrays)
    except (KeyError, ValueError) as error:
        raise refusal(f"its evidence has the wrong arrays: {quote(list(arrays))}") from error
