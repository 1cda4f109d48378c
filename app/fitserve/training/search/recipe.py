"""Assembles the members that are served, with no more of each bag than is worth its time."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from fitserve.evaluation.classification import CLIP
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Target
from fitserve.scoring.columns import Column
from fitserve.scoring.member import Member
from fitserve.scoring.trees import Trees
from fitserve.training.search.blending import PRICE
from fitserve.training.search.trials import Stage, Trial, time_one_row
from fitserve.training.validation import spread_rows

_COST_OF_A_CALL = 40_000
_NUMBERS_PROBED = 1000


def cost_of_one_row(member: Member) -> float:
    """In multiplications. Alone, a row pays for each call, and trees lose their vectors."""
    return _COST_OF_A_CALL + member.cost * (10 if isinstance(member.scorers[0], Trees) else 1)


@dataclass(frozen=True)
class Recipe:
    column: Column
    stage: Stage
    trials: list[Trial]
    weights: list[float]
    sharpness: float

    def combine(self, bags: list[list[Member]]) -> Target:
        members = [
            replace(member, weight=weight / len(bag))
            for weight, bag in zip(self.weights, bags, strict=True)
            for member in bag
        ]
        return Target(self.column, members, None, self.sharpness, self.stage.floor)

    def serve(self, most_latency: float | None) -> tuple[Target, list[str]]:
        """Take fold models out, the least missed first, until the rest earn their cost."""
        # Each bag starts at another fold, so that thin ones still cover all rows between them.
        bags = [
            trial.members[at % len(trial.members) :] + trial.members[: at % len(trial.members)]
            for at, trial in enumerate(self.trials)
        ]
        scatters = self._scatters(bags)
        while True:
            # The mean of n models strays by 1/n of their variance, which adds to the loss.
            options = [
                (scatter / (len(bag) * (len(bag) - 1)) / (PRICE * cost_of_one_row(bag[0])), at)
                for at, (bag, scatter) in enumerate(zip(bags, scatters, strict=True))
                if len(bag) > 1
            ]
            if not options or min(options)[0] >= 1:
                target = self.combine(bags)
                latency = time_one_row(target, self.stage.held_out) if most_latency else 0.0
                if latency <= (most_latency or 0):
                    return target, []
                if not options:
                    warning = f"The quickest model takes {latency:.0f} µs, over `max_latency_us`."
                    return target, [warning]
            bags[min(options)[1]].pop()

    @np.errstate(all="ignore")
    def _scatters(self, bags: list[list[Member]]) -> list[float]:
        """Return what the variance within each bag would add, as a share of the blend's loss."""
        sample = self.stage.held_out
        rows = spread_rows(np.arange(len(sample)), max(100, _NUMBERS_PROBED // sample.n_scores))
        probe = sample.take(rows)
        answers = [np.stack([one.predict(probe.X, probe.offset) for one in bag]) for bag in bags]
        whole = self._mix([one.mean(axis=0) for one in answers])
        held_out = self._mix([trial.predicted for trial in self.trials])
        if sample.classes:
            curvature = 0.5 / whole.clip(CLIP)
            losses = -np.log(held_out[np.arange(len(sample)), sample.y].clip(CLIP))
        else:
            curvature, losses = np.ones_like(whole), (held_out[:, 0] - sample.y) ** 2
        loss = max(np.average(losses, weights=sample.weight), 1e-300)
        return [
            weight**2
            * np.average((own.var(axis=0) * curvature).sum(axis=1), weights=probe.weight)
            / loss
            for weight, own in zip(self.weights, answers, strict=True)
        ]

    def _mix(self, parts: list[Array]) -> Array:
        return np.tensordot(self.weights, np.stack(parts), 1)
