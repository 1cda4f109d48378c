"""A version with all that was kept about it, as the reference that named it decides."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from pydantic import TypeAdapter

from fitserve.errors import InvalidRequest
from fitserve.evaluation.deviance import Distribution
from fitserve.evaluation.evidence import Evidence
from fitserve.registry import models
from fitserve.registry.database import Database
from fitserve.schemas.models import VersionDetails
from fitserve.schemas.reports import AnyReport
from fitserve.schemas.training import Costs, Decision
from fitserve.serving.versions import Served

_REPORT: TypeAdapter[AnyReport | None] = TypeAdapter(AnyReport | None)
_APART_FROM_DECISIONS = ("model", "version", "validation", "importance", "actual_vs_expected")


def stored_report(database: Database, name: str, selector: str) -> AnyReport | None:
    with database.reading() as session:
        record = models.get_version(session, name, selector)
        names = {"model": record.model, "version": record.version}
        return _REPORT.validate_python(record.report and record.report | names)


@dataclass(frozen=True)
class Subject:
    served: Served
    details: VersionDetails
    load_report: Callable[[], AnyReport | None]
    load_evidence: Callable[[], bytes]
    threshold: float | None
    """That of the alias which named it, or else its own."""

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence.load(self.load_evidence())

    @cached_property
    def costs(self) -> Costs | None:
        """Those that it was trained with."""
        costs = self.details.request.get("costs")
        return Costs.model_validate(costs) if costs and self.threshold is not None else None

    @cached_property
    def report(self) -> AnyReport | None:
        """The validation's, at `threshold`."""
        if self.threshold == self.details.threshold:
            return self.load_report()
        return self.report_by(self.decide(Decision()))

    @property
    def as_decided(self) -> dict[str, object]:
        """The details that follow from `threshold`."""
        metrics = self.report.headline() if self.report else {}
        return {"threshold": self.threshold, "metrics": metrics}

    def decide(self, asked: Decision) -> Decision:
        """Fill in what a request for a report leaves open."""
        if asked.is_given and self.threshold is None:
            raise InvalidRequest("`threshold` and `costs` need a version with two classes.")
        if asked.costs:
            return asked
        threshold = self.threshold if asked.threshold is None else asked.threshold
        return Decision.settled(threshold, self.costs)

    def report_by(self, decision: Decision) -> AnyReport | None:
        """Return the validation's report of two classes, with its labels decided anew."""
        if not (stored := self.load_report()):
            return None
        fresh = self.evidence.held_out[0].report(self.details.classes, decision, None)
        doubts = [one for one in stored.warnings if not one.startswith("`")]
        fresh.warnings = list(dict.fromkeys(fresh.warnings + doubts))
        # The evidence has no offsets, which the stored baseline may rest on.
        fresh.baseline |= {k: v for k, v in stored.baseline.items() if k != "mean_cost"}
        return fresh.model_copy(update={k: getattr(stored, k) for k in _APART_FROM_DECISIONS})

    def distribution(self, target: int) -> Distribution | None:
        fits = self.details.fits if len(self.served.artifact.targets) > 1 else None
        return Distribution.of(self.details.params | (fits[target].params if fits else {}))
