"""A version's request again, for other rows, with all that its callers rely on held fixed."""

from typing import Any

from fitserve.errors import InvalidRows, quote_all
from fitserve.schemas.models import VersionDetails
from fitserve.schemas.training import RetrainRequest
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.columns import Word
from fitserve.tables.stored import TableFacts

_NOT_REPEATED = {"dataset", "rows", "exclude", "promote", "force"}


def repeat_request(
    details: VersionDetails, artifact: Artifact, changes: RetrainRequest, table: TableFacts
) -> dict[str, Any]:
    """Return the fields of a `TrainRequest`."""
    profiles = {column.name: column for column in table.columns}
    names = [feature.name for feature in details.features]
    if absent := [name for name in names if name not in profiles]:
        raise InvalidRows(
            f"The dataset lacks {quote_all(absent, most=100)}, which the version takes. To do "
            "without, train with POST /models."
        )
    fields = {name: value for name, value in details.request.items() if name not in _NOT_REPEATED}
    types = {name: kind for name, kind in fields.get("types", {}).items() if name in profiles}
    worded = {column.name for column in artifact.features if isinstance(column, Word)}
    # Naming a type also turns unreadable values into gaps, so only a type that differs is named.
    for feature in details.features:
        now = profiles[feature.name]
        if now.type != feature.type or (now.is_wordy and now.type == "text") != (
            feature.name in worded
        ):
            is_by_level = feature.type == "text" and feature.name not in worded
            types[feature.name] = "category" if is_by_level else feature.type
    fields |= changes.model_dump(exclude_unset=True, exclude={"version"})
    fields |= {"features": names, "keep_order": True, "task": details.task}
    return fields | {"types": types | changes.types, "classes": details.classes}
