"""Sets a new fit's held-out predictions against the live version's, on rows that it never saw."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fitserve.errors import InvalidRows, quote
from fitserve.evaluation.evidence import Evidence
from fitserve.evaluation.figures import Figures
from fitserve.schemas.interface import describe_changes
from fitserve.schemas.training import Decision, TrainRequest, Verdict
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact
from fitserve.tables.reading import read_matrix
from fitserve.tables.stored import StoredTable
from fitserve.training.rows import Rows
from fitserve.training.target import TrainedTarget

FEWEST_ROWS = 50
_LOSSES = ("log_loss", "deviance", "mse")


@dataclass(frozen=True)
class Rival:
    version: int
    details: dict[str, Any]
    artifact: Artifact
    evidence: Evidence


def judge(
    rival: Rival,
    request: TrainRequest,
    details: dict[str, Any],
    targets: list[TrainedTarget],
    table: StoredTable,
    rows: Rows,
) -> Verdict:
    """`table` and `rows` are those that the validation drew on."""

    def declined(reason: str) -> Verdict:
        return Verdict(against=rival.version, reason=reason)

    live = f"version {rival.version}"
    # Even by force, only predictions of the same thing can be compared.
    free = ("features", "offset", "exposure") if request.force else ()
    if changes := describe_changes(rival.details, details | {k: rival.details[k] for k in free}):
        return declined(f"It would change what the callers of {live} send or get: {changes}.")
    try:
        X, is_new = _read_as_rival(rival, request, table, rows)
        findings = [_compare(rival, place, one, X, is_new) for place, one in enumerate(targets)]
    except InvalidRows as error:
        return declined(f"{live.capitalize()} cannot score these rows: {error}")
    if (count := min(count for count, _, _ in findings)) < FEWEST_ROWS:
        return declined(
            f"Only {count:,} of its held-out rows are new to {live}, too few to compare on: that "
            f"takes {FEWEST_ROWS}."
        )
    signs = {sign for _, sign, _ in findings}
    outcome = (
        "worse than" if 1 in signs else "better than" if -1 in signs else "not clearly better than"
    )
    return Verdict(
        against=rival.version,
        is_better=outcome == "better than",
        reason=f"It is {outcome} {live} on held-out rows that neither was fitted on. "
        + " ".join(text for _, _, text in findings),
    )


def _read_as_rival(
    rival: Rival, request: TrainRequest, table: StoredTable, rows: Rows
) -> tuple[Array, Array]:
    """Return the rows as the rival reads them, and which of them it was not fitted on."""
    artifact, evidence = rival.artifact, rival.evidence
    columns = [*artifact.reader.columns, artifact.targets[0].column]
    matrix = read_matrix(table.read_as(columns), columns, rows.numbers)
    X = np.ascontiguousarray(matrix[:, :-1])
    is_new = evidence.find_new_rows(X, matrix[:, -1])
    theirs, ours = rival.details["request"].get("validation", {}), request.validation
    if rows.group_keys is not None and theirs.get("group") == ours.group:
        is_new &= ~np.isin(rows.group_keys, evidence.groups)
    if rows.times is not None and theirs.get("time") == ours.time and len(evidence.last_time):
        is_new &= rows.times > evidence.last_time[0]
    return X, is_new


def _compare(
    rival: Rival, place: int, trained: TrainedTarget, X: Array, is_new: Array
) -> tuple[int, int, str]:
    """Return the rows compared, the sign of a clear change in the loss or 0, and the figures."""
    if (validated := trained.validated) is None:
        return 0, 0, ""
    kept = np.flatnonzero(is_new[validated.places])
    if (count := len(np.unique(validated.places[kept]))) < FEWEST_ROWS:
        return count, 0, ""
    classes, own = rival.artifact.classes, validated.scored.take(kept)
    answers = rival.artifact.predict(X[validated.places[kept]])
    theirs = replace(own, predicted=answers if classes else answers[:, place, None])
    new, old = Figures(own.weighting), Figures(own.weighting)
    for scored, figures in ((own, new), (theirs, old)):
        scored.report(classes, Decision(), validated.distribution, figures)
    target = quote(trained.target.column.name)
    for name in _LOSSES:
        if (paired := new.differ_from(old, name)) and (margin := paired[1]) is not None:
            change = paired[0]
            return (
                count,
                int(np.sign(change)) if abs(change) > margin else 0,
                f"On {count:,} rows, its `{name}` for {target} is {new.values[name]:.4g} against "
                f"{old.values[name]:.4g}, and the 95% interval of the difference is "
                f"{change - margin:+.3g} to {change + margin:+.3g}.",
            )
    return count, 0, f"No loss for {target} has an interval on these rows."
