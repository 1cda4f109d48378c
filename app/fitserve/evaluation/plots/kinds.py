"""The kinds of plot: what each shows and needs. Nothing here loads Matplotlib."""

from collections.abc import Callable
from dataclasses import dataclass

from fitserve.errors import InvalidRequest
from fitserve.evaluation.plots.material import Material
from fitserve.schemas.reports import Plot, PlotKind
from fitserve.scoring.trees import Trees


@dataclass(frozen=True)
class Kind:
    title: str
    description: str
    needs: str
    applies: Callable[[Material], object]


_CURVES = "a validated classifier of up to 100 classes, with held-out rows of more than one"

KINDS: dict[PlotKind, Kind] = {
    "roc": Kind(
        "ROC curve",
        "The share of a class that is caught against the share of false alarms, as the threshold "
        "falls: nearer the top left is better, and the diagonal is guessing.",
        _CURVES,
        Material.curve_classes,
    ),
    "precision_recall": Kind(
        "Precision and recall",
        "How many of the rows flagged are right (precision) as more of the class is caught "
        "(recall): nearer the top right is better.",
        _CURVES,
        Material.curve_classes,
    ),
    "calibration": Kind(
        "Calibration",
        "How often the outcome came true at each predicted probability: on the diagonal, the "
        "probabilities can be taken at face value.",
        "a validated classifier",
        lambda m: m.classification and m.classification.calibration,
    ),
    "confusion": Kind(
        "Confusion matrix",
        "Each row is an actual class and each column a predicted one, so the diagonal is right "
        "and the other cells show which classes are mixed up.",
        "a validated classifier of up to 300 classes",
        lambda m: m.classification and m.classification.confusion_matrix,
    ),
    "lift": Kind(
        "Lift",
        "Held-out rows in bands from the lowest prediction to the highest: a steep rise means "
        "that the model tells them apart, and bars that meet the line that its level is right.",
        "a validated regression, or two classes",
        lambda m: m.validation and m.validation.lift,
    ),
    "residuals": Kind(
        "Residuals",
        "The error of held-out rows against their prediction: an even band around zero is good, "
        "a curve is a pattern that was missed, and a funnel means that errors grow.",
        "a validated regression",
        lambda m: not m.artifact.classes and m.held_out,
    ),
    "importance": Kind(
        "Feature importance",
        "How much worse the held-out predictions get when a feature is shuffled: the longer the "
        "bar, the more the model relies on it.",
        "a validated version",
        lambda m: m.validation and m.validation.importance,
    ),
    "effects": Kind(
        "Feature effects",
        "The mean prediction as one feature moves and the others stay as they are: it shows what "
        "the model does, which need not be cause and effect.",
        "a feature with levels or a range",
        lambda m: m.artifact.background is not None and m.movable_features(),
    ),
    "boundary": Kind(
        "Prediction map",
        "The colour is the prediction at each pair of values of two numbers, with any other "
        "features at typical values.",
        "two features that are numbers",
        lambda m: len(m.numbers()) > 1,
    ),
    "tree": Kind(
        "Top of the tree",
        "The first questions that the tree, or the first of many, asks of a row, with the share "
        "of the training rows that reach each.",
        "`tree`, `forest` or `boosting`",
        lambda m: isinstance(m.artifact.targets[m.target].members[0].scorers[0], Trees),
    ),
    "loss": Kind(
        "Loss during the fit",
        "The loss as the fit went on: where the held-out loss stops falling, more training only "
        "memorises.",
        "`neural_net`, gradient descent, or `boosting` with early stopping",
        lambda m: m.loss_curves,
    ),
    "path": Kind(
        "Regularisation path",
        "The held-out loss and the coefficients as the penalty grows: the dashed line marks the "
        "lowest loss.",
        "a penalty whose `alpha` was cross-validated",
        lambda m: m.paths,
    ),
}


def applicable_plots(material: Material) -> list[Plot]:
    return [
        Plot(kind=name, title=kind.title, description=kind.description)
        for name, kind in KINDS.items()
        if kind.applies(material)
    ]


def check_applies(kind: PlotKind, material: Material) -> None:
    if not KINDS[kind].applies(material):
        raise InvalidRequest(f"The plot `{kind}` needs {KINDS[kind].needs}.")
