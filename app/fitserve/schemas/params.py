"""Each algorithm's parameters. One that is left out is chosen from the data."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from fitserve.schemas.base import MOST_NAMES, ByColumn, Name, Request, Task, Text

Positive = Annotated[float, Field(gt=0, le=1e12)]
Share = Annotated[float, Field(gt=0, le=1)]
Pair = Annotated[list[Text], Field(min_length=2, max_length=2)]
Space = dict[str, list[Any]]
Splits = Literal["best", "random"]
Penalty = Literal["none", "ridge", "lasso", "elastic_net"]
Family = Literal[
    "gaussian", "binomial", "poisson", "negative_binomial", "gamma", "inverse_gaussian", "tweedie"
]
LinkName = Literal[
    "identity", "log", "inverse", "inverse_squared", "sqrt", "logit", "probit", "cloglog"
]

# The first link of each family is its default.
LINKS: dict[Family, tuple[LinkName, ...]] = {
    "gaussian": ("identity", "log", "inverse"),
    "binomial": ("logit", "probit", "cloglog"),
    "poisson": ("log", "identity", "sqrt"),
    "negative_binomial": ("log", "identity", "sqrt"),
    "gamma": ("log", "inverse", "identity"),
    "inverse_gaussian": ("log", "inverse_squared", "inverse", "identity"),
    "tweedie": ("log", "identity", "sqrt"),
}


Metric = Literal["log_loss", "brier", "auc", "accuracy", "rmse", "mse", "mae", "deviance"]
_CLASS_METRICS = ("log_loss", "brier", "auc", "accuracy")


class Params(Request):
    space: ClassVar[Space] = {}
    """For each parameter that a search varies, the values that it draws from."""

    tune: bool = False
    """Searches the parameters that are left out, and serves the best."""
    time_limit: float | None = Field(None, ge=1, le=86_400)
    """For a search, the seconds that the whole job may take; by default 60."""
    metric: Metric | None = None
    """What a search goes by: by default `log_loss`, `rmse`, or for a rate `deviance`."""

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        for name in ("time_limit", "metric"):
            self._refuse(name, unless=self.tune, needs="`tune`")
        return self

    @property
    def seconds(self) -> float:
        return self.time_limit or 60.0

    @property
    def metric_task(self) -> Task | None:
        if self.metric is None:
            return None
        return "classification" if self.metric in _CLASS_METRICS else "regression"

    @property
    def task(self) -> Task | None:
        """The task that these parameters imply, if they imply one."""
        return None

    @property
    def distribution(self) -> Family | None:
        """The family that the target must belong to, if there is one."""
        return None

    def _refuse(self, name: str, *, unless: bool, needs: str) -> None:
        if not unless and name in self.model_fields_set and getattr(self, name) is not None:
            raise ValueError(f"`params.{name}` has no effect without {needs}.")


class PenalisedParams(Params):
    space: ClassVar[Space] = {"penalty": ["ridge", "lasso", "elastic_net"]}

    penalty: Penalty = "none"
    alpha: Annotated[float, Field(ge=0, le=1e12)] | Literal["cv"] | None = None
    """The strength of the penalty; by default, chosen by cross-validation."""
    l1_ratio: float | None = Field(None, ge=0, le=1)
    """The lasso's share of an elastic net; by default 0.5."""

    @model_validator(mode="after")
    def _check_penalty(self) -> Self:
        self._refuse("alpha", unless=self.penalty != "none", needs="a `penalty`")
        self._refuse("l1_ratio", unless=self.penalty == "elastic_net", needs="`elastic_net`")
        return self


class OrdinalParams(PenalisedParams):
    space: ClassVar[Space] = PenalisedParams.space | {"link": ["logit", "probit"]}

    link: Literal["logit", "probit"] = "logit"

    @property
    def task(self) -> Task:
        return "classification"


class LinearParams(PenalisedParams):
    space: ClassVar[Space] = PenalisedParams.space | {
        "degree": [1, 2, 3],
        "interactions": [False, True],
    }

    degree: Annotated[int, Field(ge=1, le=20)] | Literal["cv"] = 1
    """The highest power of each number."""
    interactions: bool | Annotated[list[Pair], Field(max_length=MOST_NAMES)] = False
    """True for all products of features up to `degree` (at least 2), or a list of pairs."""
    intercept: bool = True
    solver: Literal["exact", "gradient_descent"] = "exact"
    learning_rate: Positive | None = None
    """The fixed step on standardised features. By default, steps adapt and have momentum."""
    epochs: int | None = Field(None, ge=1, le=1_000_000)
    """The most steps to take; by default 20,000."""

    @model_validator(mode="after")
    def _check_solver(self) -> Self:
        for name in ("learning_rate", "epochs"):
            self._refuse(name, unless=self.solver != "exact", needs="the `gradient_descent` solver")
        return self

    @property
    def task(self) -> Task | None:
        return "regression"

    @property
    def distribution(self) -> Family:
        return "gaussian"


class LogisticParams(LinearParams):
    penalty: Penalty = "ridge"
    link: Literal["logit", "probit", "cloglog"] = "logit"

    @property
    def task(self) -> Task:
        return "classification"

    @property
    def distribution(self) -> Family:
        return "binomial"


class GlmParams(LinearParams):
    family: Family = "gaussian"
    link: LinkName | None = None
    """By default `identity` for Gaussian, `logit` for binomial, and `log` for the rest."""
    power: float | None = Field(None, gt=1, lt=2)
    """The Tweedie variance power; estimated unless given."""
    theta: Positive | None = None
    """The negative binomial's size; estimated unless given."""

    @model_validator(mode="after")
    def _check_family(self) -> Self:
        self._refuse("power", unless=self.family == "tweedie", needs="the `tweedie` family")
        self._refuse("theta", unless=self.family == "negative_binomial", needs="its family")
        if self.link and self.link not in LINKS[self.family]:
            links = ", ".join(LINKS[self.family])
            raise ValueError(f"The {self.family} family takes these links: {links}.")
        return self

    @property
    def task(self) -> Task | None:
        # A binomial target may be classes, or proportions with their trials as weights.
        return None if self.family == "binomial" else "regression"

    @property
    def distribution(self) -> Family:
        return self.family


class SvmParams(Params):
    space: ClassVar[Space] = {"kernel": ["rbf", "linear", "poly"], "C": [0.1, 0.5, 2, 10, 50]}

    kernel: Literal["linear", "rbf", "poly", "sigmoid"] = "rbf"
    C: Positive | None = None
    """The cost of an error; by default, chosen on held-out rows."""
    gamma: Positive | None = None
    """The kernel's scale, on standardised features; by default, chosen on held-out rows."""
    degree: int = Field(3, ge=1, le=10)
    epsilon: float = Field(0.1, ge=0, le=10)
    """For regression, the error that costs nothing, in standard deviations of the target."""
    landmarks: int | None = Field(None, ge=1, le=5000)
    """Approximates the kernel by this many rows; by default 1,000 above 25,000 rows."""

    @model_validator(mode="after")
    def _check_kernel(self) -> Self:
        for name in ("gamma", "landmarks"):
            self._refuse(name, unless=self.kernel != "linear", needs="a kernel other than `linear`")
        self._refuse("degree", unless=self.kernel == "poly", needs="the `poly` kernel")
        return self

    @property
    def task(self) -> Task | None:
        return "regression" if "epsilon" in self.model_fields_set else None


class KernelRidgeParams(Params):
    space: ClassVar[Space] = {"kernel": ["laplace", "rbf"], "relevance": [True, False]}

    kernel: Literal["laplace", "rbf"] = "laplace"
    gamma: Positive | None = None
    """The kernel's scale, on standardised features; by default, chosen by leaving rows out."""
    alpha: Annotated[float, Field(ge=1e-4, le=1e6)] | None = None
    """The strength of the penalty; by default, chosen by leaving rows out."""
    relevance: bool = True
    """Stretches each feature by how much the fit depends on it."""


class TreeParams(Params):
    space: ClassVar[Space] = {
        "min_samples_leaf": [1, 2, 5, 12, 30, 80, 200],
        "max_depth": [3, 5, 8, 12, 30],
    }

    max_depth: int | None = Field(None, ge=1, le=1000)
    min_samples_leaf: int | None = Field(None, ge=1, le=10**9)
    """By default, chosen on held-out rows."""
    max_features: (
        Annotated[int, Field(ge=1, le=10**6, strict=True)]
        | Annotated[float, Field(gt=0, le=1)]
        | Literal["sqrt", "log2"]
        | None
    ) = None
    """The features tried at each split: a count, a share, `sqrt` or `log2`."""


class ForestParams(TreeParams):
    space: ClassVar[Space] = {
        "min_samples_leaf": [1, 2, 5, 12, 30, 80],
        "max_features": [0.25, 0.5, 0.75, 1.0],
        "splits": ["best", "random"],
    }

    trees: int = Field(100, ge=1, le=5000)
    splits: Splits = "best"
    """`random` grows extremely randomised trees, each on all rows."""


class BoostingParams(Params):
    space: ClassVar[Space] = {
        "max_leaves": [3, 5, 8, 16, 31, 64, 128],
        "min_samples_leaf": [2, 5, 10, 20, 50],
        "max_features": [0.2, 0.35, 0.5, 0.8],
        "subsample": [0.5, 0.8, 1.0],
        "l2": [0.1, 1, 10],
        "splits": ["best", "random"],
        "levels": ["sets", "ordered"],
    }

    trees: int | None = Field(None, ge=1, le=20_000)
    """Rounds of boosting: 100, or with early stopping up to 2,000, fewer past 30 classes."""
    learning_rate: float | None = Field(None, gt=0, le=1)
    max_leaves: int | None = Field(None, ge=2, le=4096)
    max_depth: int | None = Field(None, ge=1, le=1000)
    min_samples_leaf: int | None = Field(None, ge=1, le=10**9)
    max_features: Share | None = None
    """The share of features that each tree sees; by default 0.7 of more than five."""
    subsample: Share = 1.0
    """The share of rows that each tree sees, though no fewer than about 40 rows."""
    l2: float | None = Field(None, ge=0, le=1e6)
    """The penalty on the leaves' values."""
    splits: Splits = "best"
    """`random` tries one threshold for each feature, which gives smoother effects."""
    levels: Literal["sets", "ordered"] = "sets"
    """A split takes any set of a category's levels, or a run of them in their targets' order."""
    early_stopping: bool = True
    """Finds the number of trees on held-out rows, then refits on all of them."""
    family: Literal["gaussian", "poisson", "gamma", "tweedie"] | None = None
    """The loss of a regression; by default `gaussian`."""
    power: float | None = Field(None, gt=1, lt=2)
    """The Tweedie variance power; by default 1.5."""
    monotone: ByColumn[Literal[-1, 0, 1]] = {}
    """By feature: 1 if the prediction may only rise with it, -1 if it may only fall."""

    @model_validator(mode="after")
    def _check_family(self) -> Self:
        self._refuse("power", unless=self.family == "tweedie", needs="the `tweedie` family")
        return self

    @property
    def task(self) -> Task | None:
        return "regression" if self.family else None

    @property
    def distribution(self) -> Family | None:
        return self.family


class NeuralNetParams(Params):
    space: ClassVar[Space] = {
        "hidden": [[64], [256], [128, 64], [256, 128], [128, 128, 128]],
        "knots": [0, 4, 12, 32],
        "dropout": [0, 0.1, 0.3],
        "learning_rate": [0.001, 0.003, 0.008],
    }

    hidden: list[Annotated[int, Field(ge=1, le=4096)]] = Field([128, 64], max_length=10)
    """The width of each hidden layer."""
    activation: Literal["relu", "tanh", "logistic"] = "relu"
    knots: int = Field(0, ge=0, le=128)
    """Also gives each number as up to this many ramps between its quantiles."""
    dropout: float = Field(0, ge=0, le=0.9)
    """The share of hidden units that each step leaves out."""
    l1: float = Field(0, ge=0, le=1000)
    l2: float | None = Field(None, ge=0, le=1000)
    """By default, weaker the more rows there are."""
    learning_rate: float | None = Field(None, gt=0, le=1000)
    epochs: int | None = Field(None, ge=1, le=100_000)
    """Passes over the rows: an upper limit, with early stopping."""
    early_stopping: bool = True


class AutoParams(Params):
    tune: Literal[True] = True
    algorithms: list[Name] | None = Field(None, min_length=1, max_length=20)
    """The algorithms to try."""
    max_latency_us: Positive | None = None
    """The most microseconds that scoring one row may take, on the worker's machine."""
