"""What a child process does with a file to import: check it, try it, and write it anew."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fitserve.errors import RowError, TooLarge
from fitserve.schemas.predictions import ScoreOptions
from fitserve.scoring.answers import Answer
from fitserve.scoring.archive import dump_artifact
from fitserve.scoring.artifact import Artifact
from fitserve.scoring.columns import UNSEEN, Category
from fitserve.scoring.demands import ROUNDING, need
from fitserve.scoring.explain import explanation_cost
from fitserve.scoring.reader import Rows
from fitserve.serving.package import read_package
from fitserve.storage import digest_of

# Enough for trees to be swept as well as walked.
_TRIAL_ROWS = 64
# In multiplications: about a second.
_MOST_EXPLAINED_COST = 1e10


@dataclass(frozen=True)
class Vetted:
    fields: dict[str, Any]
    """Those of the version's record."""
    blobs: dict[str, Path]


def vet_file(source: Path, max_columns: int) -> Vetted:
    """Write the checked artifact and evidence beside the file."""
    package = read_package(source.read_bytes())
    if (width := len(package.artifact.features)) > max_columns:
        raise TooLarge(
            f"The version reads {width:,} columns, over the limit of {max_columns:,}. "
            "Raise FITSERVE_MAX_COLUMNS."
        )
    try_artifact(package.artifact)
    details = package.details.model_dump(mode="json")
    fields = {name: details[name] for name in ("task", "algorithm", "metrics")}
    fields["details"] = details
    fields["report"] = package.report and package.report.model_dump(mode="json")
    blobs = {}
    for name, content in (
        ("artifact_blob", dump_artifact(package.artifact)),
        ("evidence_blob", package.evidence.dump()),
    ):
        fields[name] = digest_of(content)
        blobs[fields[name]] = path = source.with_name(name)
        path.write_bytes(content)
    return Vetted(fields, blobs)


def try_artifact(artifact: Artifact) -> None:
    """Do here, under limits, the work that a first request would do in the API."""
    assert artifact.background is not None
    X = np.resize(artifact.background, (_TRIAL_ROWS, artifact.background.shape[1]))
    for place, column in enumerate(artifact.features):
        if isinstance(column, Category):
            # A value that is no level makes the column work out the meanings of all of them.
            column.read("\N{REPLACEMENT CHARACTER}")
            X[-1, place] = UNSEEN
    interval = 0.5 if all(target.conformal for target in artifact.targets) else None
    explain = explanation_cost(artifact) < _MOST_EXPLAINED_COST
    for rows, options in (
        (X, ScoreOptions(interval=interval)),
        (X[:1], ScoreOptions(explain=explain)),
    ):
        # A sound model too may have no finite answer for a row that was pieced together.
        with suppress(RowError):
            shares = Answer(artifact, Rows(rows, lambda *_: None), options).probabilities
            need(
                shares is None
                or (shares.min() > -ROUNDING and abs(shares.sum(axis=1) - 1).max() < ROUNDING),
                "its answers are not probabilities",
            )
