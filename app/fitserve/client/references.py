"""The ways in which a caller names a version."""

from fitserve.client.connection import to_path
from fitserve.errors import InvalidRequest
from fitserve.schemas.models import VersionSummary
from fitserve.schemas.training import Job

Reference = str | Job | VersionSummary
"""`churn`, `churn@3`, `churn@latest` or `churn@ALIAS`; or a version, or the job that made one."""


def split_reference(model: Reference) -> tuple[str, str | None]:
    """Return the model's name, and the number or alias if there is one."""
    if isinstance(model, str):
        name, at, selector = model.partition("@")
        return name, selector if at else None
    if model.version is None:
        raise InvalidRequest("The job has made no version. Use what `wait(job)` returns.")
    return model.model, str(model.version)


def spell_reference(model: Reference) -> str:
    name, selector = split_reference(model)
    return to_path("{}", name) if selector is None else to_path("{}@{}", name, selector)


def version_path(model: Reference) -> str:
    name, selector = split_reference(model)
    return to_path("/models/{}/versions/{}", name, "live" if selector is None else selector)
