"""A multi-layer perceptron, with one output for a number or for two classes."""

import numpy as np
from scipy.special import logit

from fitserve.algorithms.backprop import Trainer
from fitserve.algorithms.contract import Fit, Run, Sample, loss_curve, mean_and_scale
from fitserve.algorithms.encoding import encode_for_distances
from fitserve.algorithms.tuning import inner_splits
from fitserve.errors import FitFailed
from fitserve.evaluation.splits import Split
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


def encode(sample: Sample, params: NeuralNetParams, run: Run) -> Design:
    return encode_for_distances(sample, squash=True)


def fit(sample: Sample, features: Design, params: NeuralNetParams, run: Run) -> Fit:
    offset = np.zeros(len(sample)) if sample.offset is None else sample.offset
    centre, scale, y = 0.0, 1.0, sample.y
    link: Link
    if len(sample.classes) > 2:
        link, bias = Softmax(), np.log(sample.prior)
    elif sample.classes:
        link, bias = Binary(), logit(sample.prior[1:]) - offset.mean()
    else:
        centre, scale = mean_and_scale(y - offset, sample.weight)
        link, bias, y, offset = Mean(), np.zeros(1), (y - offset - centre) / scale, 0 * offset

    chosen = params.model_copy(
        update={
            "l2": 0.1 / len(sample) if params.l2 is None else params.l2,
            "learning_rate": params.learning_rate
            or (0.01 if params.activation == "logistic" else 0.005),
        }
    )
    blocks = np.array_split(sample.X, len(sample) // 10_000 + 1)
    Z = np.concatenate([features.apply(block).astype(np.float32) for block in blocks])
    trainer = Trainer(Z, y, sample.relative_weight, offset, link, bias, chosen, run.seed)
    rows = np.arange(len(sample))
    splits = []
    if params.early_stopping and len(sample) >= 50:
        splits = inner_splits(sample, run.seed, folds=1, fraction=0.2 if len(rows) < 5000 else 0.1)
    start = trainer.loss(rows[:5000])
    if splits:
        epochs, curve = _train_until_stale(trainer, splits[0], params.epochs or 2000, run)
    else:
        epochs = params.epochs or max(50, 1000 // trainer.steps_in(rows))
        curve = _train_for(trainer, rows, epochs, run)
    if not trainer.loss(rows[:5000]) < 2 * start + 1e-6:
        raise _diverged(trainer)

    layers = [Linear(W.astype(np.float64), b.astype(np.float64)) for W, b in trainer.result]
    layers[-1] = Linear(layers[-1].weights * scale, layers[-1].bias * scale + centre)
    return Fit(
        [Network(layers, params.activation)],
        link,
        lambda encoded: centre + scale * trainer.forward(encoded, trainer.result)[-1],
        chosen.model_dump(include={"l2", "learning_rate"}) | {"epochs": epochs},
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
    trainer: Trainer, split: Split, most_epochs: int, run: Run
) -> tuple[int, list[LossPoint]]:
    """Train until held-out rows gain nothing, even at lower rates; return the epochs that counted.

    The best weights then get a short, slow finish on all rows, the held-out ones included.
    """
    train, test = split
    patience = max(_STALE_EPOCHS, _STALE_STEPS // trainer.steps_in(train))
    first = marked = least = trainer.loss(test)
    best, best_epoch = trainer.save(), 0
    lowest_rate = trainer.rate / 3**_SLOWINGS
    stale = slowings = 0
    losses, held_out = [], []
    for epoch in range(1, most_epochs + 1):
        losses.append(trainer.train(train))
        held_out.append(loss := trainer.loss(test))
        if not loss < 100 * first + 1:
            raise _diverged(trainer)
        if loss < least:
            least, best, best_epoch = loss, trainer.save(), epoch
        stale += 1
        if loss < marked - 1e-3 * max(loss, first * (0.5 if len(test) < 200 else 0.02)):
            marked, stale = loss, 0
        if stale >= patience:
            # A loss that has risen well past its best is overfitting, which no lower rate mends.
            if slowings == _SLOWINGS or (slowings and loss > 1.02 * least):
                break
            trainer.rate, stale, slowings = trainer.rate / 3, 0, slowings + 1
        run.report(max(epoch / most_epochs, 0.9 * epoch / (epoch + 8 * patience)))
    trainer.restore(best)
    trainer.rate = lowest_rate
    for _ in range(max(1, best_epoch // 10)):
        trainer.train(np.concatenate(split))
    return max(1, best_epoch), loss_curve(losses, held_out, first=1)


def _diverged(trainer: Trainer) -> FitFailed:
    return FitFailed(
        f"The network diverged at `learning_rate` {trainer.params.learning_rate:g}. Lower it "
        "tenfold, or leave it out."
    )
