"""The artifact: everything that turns raw values into an answer."""

from functools import cached_property

import numpy as np

from fitserve.errors import RowError, quote
from fitserve.scoring.arrays import Array, Part, kernel, reads
from fitserve.scoring.columns import Column, Number
from fitserve.scoring.conformal import Conformal
from fitserve.scoring.member import Member, average
from fitserve.scoring.profile import Profile, Signals
from fitserve.scoring.reader import Reader

Label = bool | int | float | str


class Target(Part):
    column: Column
    members: list[Member]
    conformal: Conformal | None = None
    sharpness: float = 1.0
    """The power that calibrates a blend's probabilities."""
    floor: float | None = None
    """The least that a blend predicts."""

    @cached_property
    def cost(self) -> int:
        """Roughly, the multiplications that one row takes."""
        return sum(member.cost for member in self.members)

    @cached_property
    def is_plain(self) -> bool:
        """Whether its answer is that of one member."""
        return len(self.members) == 1 and self.sharpness == 1 and self.floor is None

    def predict(self, X: Array, offset: Array | None = None) -> Array:
        if self.is_plain:
            return self.members[0].predict(X, offset)
        return finish(average(self.members, X, offset), self.sharpness, self.floor)


def finish(answers: Array, sharpness: float, floor: float | None) -> Array:
    if sharpness != 1:
        answers = answers**sharpness
        answers /= answers.sum(axis=1, keepdims=True)
    return answers if floor is None else np.maximum(answers, floor)


class Artifact(Part):
    features: list[Column]
    targets: list[Target]
    classes: list[Label] | None = None
    """The label of each of the target's levels, in the type that it had in training."""
    threshold: float | None = None
    offset: Number | None = None
    exposure: Number | None = None
    example: dict[str, Label | None] = {}
    """A typical row, made of medians and commonest levels."""
    background: np.ndarray | None = None
    """Read rows that resemble the training rows, each pieced together from many of them."""
    profile: Profile | None = None

    @cached_property
    def reader(self) -> Reader:
        """Reads the features, then the offset and the exposure if there are any."""
        return Reader([*self.features, *filter(None, (self.offset, self.exposure))])

    @cached_property
    def signals(self) -> Signals:
        return Signals(self.reader.columns, len(self.classes or ()), len(self.targets))

    @cached_property
    def cost(self) -> int:
        """Roughly, the multiplications that one row takes."""
        return sum(target.cost for target in self.targets)

    @cached_property
    def players(self) -> list[Array]:
        """By target, the first column of each input that can bear on its prediction."""
        firsts = np.array([span.start for span in self.reader.spans.values()])
        found = []
        for target in self.targets:
            is_read = np.arange(len(self.reader.columns)) >= len(self.features)
            for member in target.members:
                is_read[member.find_read()] = True
            found.append(firsts[np.logical_or.reduceat(is_read, firsts)])
        return found

    @np.errstate(all="ignore")
    def predict(self, X: Array) -> Array:
        """Return (n_rows, n_classes) probabilities, or (n_rows, n_targets) numbers."""
        if self.offset or self.exposure:
            self._check_scales(X)
        offset = X[:, len(self.features)] if self.offset else None
        if len(self.targets) == 1:
            answers = self.targets[0].predict(X, offset)
        else:
            answers = np.hstack([target.predict(X, offset) for target in self.targets])
        if self.exposure:
            answers = answers * X[:, -1:]
        if (row := _first_not_finite(answers)) >= 0:
            raise RowError(row, " is too far from the training rows to have a finite prediction.")
        return answers

    def _check_scales(self, X: Array) -> None:
        for place in range(len(self.features), X.shape[1]):
            column = self.reader.columns[place]
            is_exposure = column is self.exposure
            is_valid = X[:, place] >= (0 if is_exposure else -np.inf)
            if not is_valid.all():
                need = (
                    "exposure needs a number from 0 up" if is_exposure else "offset needs a number"
                )
                row = int(is_valid.argmin())
                raise RowError(row, f", column {quote(column.name)}: the {need}.")


def choose_classes(probabilities: Array, threshold: float | None) -> Array:
    """Return each row's class index: by the threshold if there is one, or the most probable."""
    if threshold is None:
        return probabilities.argmax(axis=1)
    return (probabilities[:, 1] >= threshold).view(np.uint8)


@kernel(reads("float64", 2), returns="int64")
def _first_not_finite(answers: Array) -> int:
    numbers, is_finite = answers.ravel(), True
    for at in range(len(numbers)):
        is_finite &= abs(numbers[at]) < np.inf
    for at in range(0 if is_finite else len(numbers)):
        if not np.isfinite(numbers[at]):
            return at // answers.shape[1]
    return -1
