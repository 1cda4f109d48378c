"""A multi-layer perceptron, with one output for a number or for two classes."""

from collections.abc import Sequence
from time import monotonic

import numpy as np
from scipy.special import logit

from fitserve.algorithms.backprop import Trainer
from fitserve.algorithms.contract import Fit, Fold, Run, Sample, loss_curve, mean_and_scale
from fitserve.algorithms.encoding import add_ramps, encode_for_distances
from fitserve.algorithms.tuning import inner_splits
from fitserve.errors import FitFailed
from fitserve.schemas.models import Insight, LossPoint
from fitserve.schemas.params import NeuralNetParams
from fitserve.scoring.arrays import Array
from fitserve.scoring.dense import Linear, Network
from fitserve.scoring.features import Design
from fitserve.scoring.links import Binary, Link, Mean, Softmax

# The rate falls when held-out rows have gained nothing for this many epochs and steps.
_STALE_EPOCHS = 4
_STALE_STEPS = 80
_SLOWINGS = 3
_MOST_EPOCHS = 2000


def encode(sample: Sample, params: NeuralNetParams, run: Run) -> Design:
    design = encode_for_distances(sample, squash=True)
    return add_ramps(design, sample, params.knots) if params.knots else design


def fit(sample: Sample, features: Design, params: NeuralNetParams, run: Run) -> Fit:
    student = _Student(sample, features, params, run.seed)
    trainer, rows = student.trainer, np.arange(len(sample))
    splits = []
    if params.early_stopping and len(sample) >= 50:
        splits = inner_splits(sample, run.seed, folds=1, fraction=0.2 if len(rows) < 5000 else 0.1)
    if not splits:
        epochs = params.epochs or max(50, 1000 // trainer.steps_in(rows))
        return student.finish(epochs, _train_for(trainer, rows, epochs, run))
    lowest_rate = trainer.rate / 3**_SLOWINGS
    epochs, curve = _train_until_stale([(trainer, *splits[0])], params.epochs or _MOST_EPOCHS, run)
    # The best weights get a short, slow finish on all rows, the held-out ones included.
    trainer.rate = lowest_rate
    for _ in range(max(1, epochs // 10)):
        trainer.train(np.concatenate(splits[0]))
    return student.finish(epochs, curve)


def fit_together(folds: list[Fold[Design]], params: NeuralNetParams, run: Run) -> list[Fit]:
    if not params.early_stopping:
        return [fit(fold.train, fold.features, params, run) for fold in folds]
    students = [
        _Student(fold.train, fold.features, params, run.seed + number, fold.test)
        for number, fold in enumerate(folds)
    ]
    lessons = [
        (one.trainer, np.arange(len(fold.train)), len(fold.train) + np.arange(len(fold.test)))
        for one, fold in zip(students, folds, strict=True)
    ]
    epochs, curve = _train_until_stale(lessons, params.epochs or _MOST_EPOCHS, run)
    fits = [one.finish(epochs, curve) for one in students]
    for one in fits:
        # The rate fell as the held-out rows stalled, so a count of epochs would not repeat this.
        del one.params["epochs"]
    return fits


class _Student:
    """A trainer of a sample's rows, followed by any held-out ones, and the scale of its target."""

    def __init__(
        self,
        sample: Sample,
        features: Design,
        params: NeuralNetParams,
        seed: int,
        held_out: Sample | None = None,
    ) -> None:
        parts = [sample, held_out] if held_out else [sample]
        offsets = [np.zeros(len(one)) if one.offset is None else one.offset for one in parts]
        y, offset = np.concatenate([one.y for one in parts]), np.concatenate(offsets)
        self._centre, self._scale = 0.0, 1.0
        self._link: Link
        if len(sample.classes) > 2:
            self._link, bias = Softmax(), np.log(sample.prior)
        elif sample.classes:
            self._link, bias = Binary(), logit(sample.prior[1:]) - offsets[0].mean()
        else:
            self._centre, self._scale = mean_and_scale(sample.y - offsets[0], sample.weight)
            self._link, bias = Mean(), np.zeros(1)
            y, offset = (y - offset - self._centre) / self._scale, 0 * offset
        chosen = {
            "l2": 0.1 / len(sample) if params.l2 is None else params.l2,
            "learning_rate": params.learning_rate
            or (0.01 if params.activation == "logistic" else 0.005),
        }
        Z, start = np.empty((len(y), features.width), dtype=np.float32), 0
        for block in (b for one in parts for b in np.array_split(one.X, len(one) // 10_000 + 1)):
            Z[start : start + len(block)] = features.apply(block)
            start += len(block)
        weight = np.concatenate([one.weight for one in parts]) / sample.weight.mean()
        settled = params.model_copy(update=chosen)
        self.trainer = Trainer(Z, y, weight, offset, self._link, bias, settled, seed)
        self._chosen, self._watched = chosen, np.arange(min(len(sample), 5000))
        self._first_loss = self.trainer.loss(self._watched)

    def finish(self, epochs: int, curve: list[LossPoint]) -> Fit:
        trainer, centre, scale = self.trainer, self._centre, self._scale
        if not trainer.loss(self._watched) < 2 * self._first_loss + 1e-6:
            raise _diverged(trainer)
        layers = [Linear(W.astype(np.float64), b.astype(np.float64)) for W, b in trainer.result]
        layers[-1] = Linear(layers[-1].weights * scale, layers[-1].bias * scale + centre)
        return Fit(
            [Network(layers, trainer.params.activation)],
            self._link,
            lambda encoded: centre + scale * trainer.forward(encoded, trainer.result)[-1],
            self._chosen | {"epochs": epochs},
            insight=Insight(loss_curve=curve),
        )


def _train_for(trainer: Trainer, rows: Array, epochs: int, run: Run) -> list[LossPoint]:
    """Train for so many epochs, while the rate falls to nothing along a cosine."""
    rate, losses = trainer.rate, []
    for epoch in range(epochs):
        trainer.rate = rate * (1 + np.cos(np.pi * epoch / epochs)) / 2
        losses.append(trainer.train(rows))
        if not np.isfinite(losses[-1]):
            raise _diverged(trainer)
        run.report(epoch / epochs)
    return loss_curve(losses, first=1)


def _train_until_stale(
    lessons: Sequence[tuple[Trainer, Array, Array]], most_epochs: int, run: Run
) -> tuple[int, list[LossPoint]]:
    """Train each on its first rows until the second gain nothing, even at lower rates.

    All are left with the weights of the best epoch, which is returned.
    """
    trainers = [lesson[0] for lesson in lessons]

    def held_out_loss() -> float:
        return sum(trainer.loss(test) for trainer, _, test in lessons) / len(lessons)

    patience = max(_STALE_EPOCHS, _STALE_STEPS // trainers[0].steps_in(lessons[0][1]))
    is_noisy = sum(len(test) for _, _, test in lessons) < 200
    first = marked = least = held_out_loss()
    best, best_epoch = [trainer.save() for trainer in trainers], 0
    stale = slowings = 0
    losses, held_out = [], []
    for epoch in range(1, most_epochs + 1):
        started = monotonic()
        losses.append(sum(trainer.train(train) for trainer, train, _ in lessons) / len(lessons))
        held_out.append(loss := held_out_loss())
        if not loss < 100 * first + 1:
            raise _diverged(trainers[0])
        if loss < least:
            least, best, best_epoch = loss, [trainer.save() for trainer in trainers], epoch
        stale += 1
        if loss < marked - 1e-3 * max(loss, first * (0.5 if is_noisy else 0.02)):
            marked, stale = loss, 0
        epochs_left = (run.deadline - monotonic()) / (monotonic() - started)
        # Most of what a lower rate gains comes at once, so a deadline must leave room for it.
        is_closing = epochs_left < epoch / 4 ** (slowings + 1) + 1 and slowings < _SLOWINGS
        if stale >= patience or is_closing:
            # A loss that has risen well past its best is overfitting, which no lower rate mends.
            if slowings == _SLOWINGS or (slowings and loss > 1.02 * least):
                break
            stale, slowings = 0, slowings + 1
            for trainer in trainers:
                trainer.rate /= 3
        if epochs_left < 1:
            break
        run.report(max(epoch / most_epochs, 0.9 * epoch / (epoch + 8 * patience)))
    for trainer, state in zip(trainers, best, strict=True):
        trainer.restore(state)
    return max(1, best_epoch), loss_curve(losses, held_out, first=1)


def _diverged(trainer: Trainer) -> FitFailed:
    return FitFailed(
        f"The network diverged at `learning_rate` {trainer.params.learning_rate:g}. Lower it "
        "tenfold, or leave it out."
    )
