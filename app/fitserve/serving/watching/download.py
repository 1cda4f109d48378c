"""A version's kept predictions, with their outcomes and inputs, as one table."""

from pathlib import Path

import polars as pl

from fitserve.errors import TooLarge
from fitserve.schemas.watching import HistoryWindow
from fitserve.scoring.spelling import spell
from fitserve.serving.service import Service
from fitserve.serving.versions import Served
from fitserve.serving.watching.live import read_actual, read_labels
from fitserve.serving.watching.notebook import TIME
from fitserve.serving.watching.outcomes import Joiner, span_of
from fitserve.tables.writing import write_frame

_COLUMNS = pl.Schema({"id": pl.String(), "predicted_at": TIME, "is_shadow": pl.Boolean()})


def write_history(service: Service, reference: str, window: HistoryWindow, target: Path) -> None:
    served = service.versions.get(reference)
    joiner = Joiner(service.log, served.model, span_of(service.log, window))
    write_frame(_as_history(served, joiner).lazy(), window.format, target)


def _as_history(served: Served, joiner: Joiner) -> pl.DataFrame:
    """Inputs and outcomes have their names of training, so that the table can be retrained on."""
    artifact, (rows, _, is_cut) = served.artifact, joiner.join(served.version, only_known=False)
    if is_cut:
        raise TooLarge("Those are too many predictions for one file. Narrow `since` and `until`.")
    if rows is None:
        return pl.DataFrame(schema=_COLUMNS)
    names = [target.column.name for target in artifact.targets]
    outputs, Y = rows["outputs"].to_numpy(), read_actual(artifact, rows)
    own = dict(zip(_COLUMNS, rows.select("id", "at", "is_shadow"), strict=True))
    actual = [pl.Series(y, nan_to_null=True) for y in Y.T]
    if classes := artifact.classes:
        labels = pl.Series(classes, strict=False)
        own["prediction"] = labels.gather(read_labels(artifact, rows))
        titles = [f"probability_{spell(label)}" for label in classes]
        actual = [labels.gather(actual[0].cast(pl.Int64))]
    else:
        titles = [f"prediction_{name}" for name in names] if len(names) > 1 else ["prediction"]
    own |= {title: pl.Series(values) for title, values in zip(titles, outputs.T, strict=True)}

    table = {}
    if "inputs" in rows:
        fields = pl.Struct(dict.fromkeys(artifact.reader.names, pl.String))
        table = rows["inputs"].str.json_decode(fields).struct.unnest().to_dict()
    table |= dict(zip(names, actual, strict=True))
    # The table's own names come first, and ours give way to them.
    renamed = {}
    for name, series in own.items():
        while name in table or name in renamed:
            name = f"_{name}"
        renamed[name] = series
    return pl.DataFrame(renamed | table)
