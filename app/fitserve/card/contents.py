"""Chooses what a card shows. It is all in answers that the same key could ask for."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fitserve.errors import RowError
from fitserve.evaluation.plots.kinds import applicable_plots
from fitserve.registry.jobs import get_job
from fitserve.schemas.keys import Caller
from fitserve.schemas.models import Coefficient, Entry, FitStatistics, Version
from fitserve.schemas.reports import AnyReport, ClassFigures, ClassificationReport, LevelBand, Plot
from fitserve.scoring.columns import Column
from fitserve.serving.plotting import Plots, training_table
from fitserve.serving.service import Service
from fitserve.serving.subject import Subject
from fitserve.tables.stored import TableFacts

Item = TypeVar("Item")

_MOST_TARGETS = 20
_MOST_FEATURES, _MOST_TERMS, _MOST_CLASSES, _MOST_CANDIDATES = 100, 100, 30, 15
_MOST_BANDS = 60
# The card has these in other places.
_SHOWN_ELSEWHERE = {"name", "description", "tags", "dataset"}


@dataclass(frozen=True)
class Some(Generic[Item]):
    items: list[Item]
    total: int

    @property
    def is_cut(self) -> bool:
        return len(self.items) < self.total


@dataclass(frozen=True)
class Input:
    column: Column
    type: str
    role: str | None
    missing: float | None
    """The share of the dataset's rows, if the key may read it."""


@dataclass(frozen=True)
class Drawing:
    plot: Plot
    target: str
    svg: bytes


@dataclass(frozen=True)
class Card:
    MOST_PLOTTED_TARGETS, FEWEST_IN_A_BAND = 3, 10

    version: Version
    report: AnyReport | None
    dataset: TableFacts | None
    is_imported: bool
    targets: list[str]
    inputs: Some[Input]
    drawings: list[Drawing]

    @property
    def warnings(self) -> list[str]:
        reported = self.report.warnings if self.report else []
        return list(dict.fromkeys(self.version.warnings + reported))

    @property
    def reports(self) -> Some[tuple[str, AnyReport]]:
        own = getattr(self.report, "targets", None) or {self.targets[0]: self.report}
        return _some([(name, one) for name, one in own.items() if one], _MOST_TARGETS)

    @property
    def classes(self) -> Some[ClassFigures]:
        """The weakest, where there are too many."""
        figures = self.report.per_class if isinstance(self.report, ClassificationReport) else []
        shown = _some(figures, _MOST_CLASSES, lambda one: one.f1 or 0)
        return Some(shown.items, len(self.version.classes or ()))

    @property
    def coefficients(self) -> Some[Coefficient]:
        """Those of the most important features, where there are too many."""
        ranks = _ranks(self.report)

        def rank(one: Coefficient) -> tuple[bool, int]:
            return not one.estimate, -1 if one.term == "(Intercept)" else ranks.get(
                one.feature or "", len(ranks)
            )

        return _some(self.version.coefficients or [], _MOST_TERMS, rank)

    @property
    def bands(self) -> Some[LevelBand]:
        ranks, every = _ranks(self.report), (self.report and self.report.actual_vs_expected) or []
        large = [band for band in every if band.rows >= self.FEWEST_IN_A_BAND]
        return _some(large, _MOST_BANDS, lambda band: ranks.get(band.feature, len(ranks)))

    @property
    def request(self) -> dict[str, Any]:
        given = self.version.request
        return {name: value for name, value in given.items() if name not in _SHOWN_ELSEWHERE}

    @property
    def statistics(self) -> Some[tuple[object, FitStatistics]]:
        fits = [(fit.target or fit.label, fit.statistics) for fit in self.version.fits or []]
        every = fits or [(None, self.version.statistics)]
        return _some([(owner, one) for owner, one in every if one], _MOST_TARGETS)

    @property
    def candidates(self) -> Some[Entry]:
        """Those that are served, and the best of the others."""
        return _some(self.version.leaderboard or [], _MOST_CANDIDATES, lambda one: not one.weight)


def gather_card(service: Service, subject: Subject, version: Version, caller: Caller) -> Card:
    version, report = version.model_copy(update=subject.as_decided), subject.report
    artifact, table = subject.served.artifact, training_table(service, subject, caller)
    with service.database.reading() as session:
        is_imported = get_job(session, version.job).kind == "import"

    types = {feature.name: feature.type for feature in version.features}
    roles = {version.offset: "offset", version.exposure: "exposure"}
    gaps = (
        {one.name: one.missing / table.facts.rows for one in table.facts.columns} if table else {}
    )
    inputs = [
        Input(
            artifact.reader.columns[span.start],
            types.get(name, "number"),
            roles.get(name),
            gaps.get(name),
        )
        for name, span in artifact.reader.spans.items()
    ]
    ranks = _ranks(report)
    shown = _some(
        inputs, _MOST_FEATURES, lambda one: (not one.role, ranks.get(one.column.name, len(ranks)))
    )

    targets = [target.column.name for target in artifact.targets]
    drawings = [
        drawing
        for target in targets[: Card.MOST_PLOTTED_TARGETS]
        for drawing in _draw(Plots(service, subject, target), target)
    ]
    return Card(
        version, report, table.facts if table else None, is_imported, targets, shown, drawings
    )


def _draw(plots: Plots, target: str) -> Iterable[Drawing]:
    for plot in applicable_plots(plots.material):
        # A sound model too may have no finite answer in a corner of the ranges.
        with suppress(RowError):
            yield Drawing(plot, target, plots.draw(plot.kind))


def _ranks(report: AnyReport | None) -> dict[str, int]:
    """Return each feature's place by importance, for the first target."""
    first = next(iter((getattr(report, "targets", None) or {}).values()), report)
    return {one.feature: at for at, one in enumerate((first and first.importance) or [])}


def _some(
    items: Sequence[Item], most: int, rank: Callable[[Item], Any] = lambda _: 0
) -> Some[Item]:
    """Keep those of the lowest rank, in their own order."""
    kept = sorted(range(len(items)), key=lambda at: rank(items[at]))[:most]
    return Some([items[at] for at in sorted(kept)], len(items))
