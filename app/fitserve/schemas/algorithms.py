"""The table of algorithms. Each is fitted by the module of its name in `fitserve.algorithms`."""

from dataclasses import dataclass
from typing import Literal

from fitserve.schemas import params

Multiclass = Literal["softmax", "one_vs_rest", "baseline"]
Normalize = Literal["softmax", "sum"]


@dataclass(frozen=True)
class Algorithm:
    title: str
    """What the console and the command line call it."""
    params: type[params.Params]
    multiclass: tuple[Multiclass, ...] = ("softmax", "one_vs_rest")
    """The choices that it offers for three or more classes, the default first."""
    takes_offset: bool = True
    is_bagged: bool = False
    """Whether its fits differ so much that a search serves the folds' mean, and not a refit."""


ALGORITHMS = {
    "linear": Algorithm("Linear regression", params.LinearParams, ()),
    "logistic": Algorithm(
        "Logistic regression", params.LogisticParams, ("softmax", "one_vs_rest", "baseline")
    ),
    "glm": Algorithm("GLM", params.GlmParams),
    "ordinal": Algorithm("Ordinal regression", params.OrdinalParams, ()),
    "svm": Algorithm(
        "Support vector machine", params.SvmParams, ("one_vs_rest",), takes_offset=False
    ),
    "kernel_ridge": Algorithm(
        "Kernel ridge", params.KernelRidgeParams, ("softmax",), takes_offset=False
    ),
    "tree": Algorithm("Decision tree", params.TreeParams, takes_offset=False),
    "forest": Algorithm("Random forest", params.ForestParams, takes_offset=False),
    "boosting": Algorithm("Gradient boosting", params.BoostingParams),
    "neural_net": Algorithm("Neural network", params.NeuralNetParams, is_bagged=True),
}
AUTO = "auto"
# What a request may name. `auto` fits nothing itself, but searches among the others.
CHOICES = {AUTO: Algorithm("Automatic search", params.AutoParams, ("softmax",))} | ALGORITHMS
