"""Checks a request against a dataset's profile, and settles all that can be known before a fit."""

from dataclasses import dataclass

from fitserve.errors import InvalidRequest, quote, quote_all, suggest
from fitserve.schemas.algorithms import ALGORITHMS, CHOICES, Multiclass, Normalize
from fitserve.schemas.base import Task, validate
from fitserve.schemas.datasets import ColumnProfile
from fitserve.schemas.models import Exclusion, Feature
from fitserve.schemas.params import (
    AutoParams,
    BoostingParams,
    GlmParams,
    LinearParams,
    LogisticParams,
    Params,
    PenalisedParams,
)
from fitserve.schemas.training import TrainRequest
from fitserve.scoring.columns import Category
from fitserve.scoring.spelling import spell
from fitserve.tables.stored import TableFacts
from fitserve.training.feasibility import check_size, check_target_range
from fitserve.training.roles import Roles

_MOST_VALUES_IN_DOUBT = 20


@dataclass(frozen=True)
class Plan:
    request: TrainRequest
    params: Params
    task: Task
    roles: Roles
    features: list[Feature]
    excluded: list[Exclusion]

    @property
    def has_precision_weights(self) -> bool:
        return has_precision_weights(self.request.weight_type, self.task, self.params.distribution)

    def multiclass(self, n_classes: int) -> Multiclass | None:
        choices = CHOICES[self.request.algorithm].multiclass
        return (self.request.multiclass or choices[0]) if n_classes > 2 and choices else None

    def normalize(self, n_classes: int) -> Normalize | None:
        is_used = self.multiclass(n_classes) == "one_vs_rest"
        return (self.request.normalize or "softmax") if is_used else None

    def check_classes(self, n_classes: int) -> None:
        """Refuse the fields that make no sense for this many classes."""
        request, multiclass = self.request, self.multiclass(n_classes)
        if n_classes > 2:
            for name in ("threshold", "costs"):
                _refuse(request, name, f"needs two classes, and the target has {n_classes:,}")
            if request.algorithm != "ordinal":
                _refuse(request, "offset", "works for two classes or a regression")
            link = self.params.link if isinstance(self.params, LogisticParams | GlmParams) else None
            if link not in (None, "logit") and multiclass != "one_vs_rest":
                raise InvalidRequest(
                    f"With three or more classes, the link `{link}` needs `multiclass` to be "
                    "`one_vs_rest`. For ordered classes, use the algorithm `ordinal`."
                )


def has_precision_weights(weight_type: str | None, task: Task, family: str | None) -> bool:
    """The weights of proportions are their trials, as in R, unless they are said to be counts."""
    is_proportion = task == "regression" and family == "binomial"
    return weight_type == "precision" or (is_proportion and weight_type is None)


def make_plan(request: TrainRequest, table: TableFacts) -> Plan:
    algorithm = CHOICES[request.algorithm]
    params = validate(algorithm.params, request.params, within="params")
    roles = Roles(request, table)
    features, excluded = roles.choose_features()
    tasks = {_settle_task(request, params, roles, roles.profiles[name]) for name in request.targets}
    if len(request.targets) > 1 and tasks != {"regression"}:
        raise InvalidRequest("Several targets must all be regressions. Train a model for each.")
    plan = Plan(request, params, tasks.pop(), roles, features, excluded)

    if not algorithm.takes_offset:
        _refuse(
            request, "offset", f"is not for `{request.algorithm}`: use `exposure`, or `boosting`"
        )
    if request.weight is None:
        _refuse(request, "weight_type", "has no effect without `weight`")
    _check_feature_options(plan)
    _check_search(plan)
    target = roles.profiles[request.targets[0]]
    if plan.task == "regression":
        for name in ("classes", "multiclass", "normalize", "threshold", "costs"):
            _refuse(request, name, "has no effect on a regression")
    else:
        _check_classification(plan, target)
    if not request.where:
        if plan.task == "classification":
            plan.check_classes(len(request.classes or ()) or target.distinct)
        elif request.weight is None:
            for name in request.targets:
                check_target_range(params, roles.profiles[name], is_rate=bool(request.exposure))
        check_size(request, params, table.rows, target.distinct if plan.task != "regression" else 0)
    return plan


def check_validation_dataset(plan: Plan, table: TableFacts, other: TableFacts) -> None:
    if other.id == table.id:
        raise InvalidRequest(
            "`validation.dataset` is the training dataset. Give one of other rows."
        )
    needed = [*(feature.name for feature in plan.features), *plan.roles.taken]
    needed += [condition.column for condition in plan.request.where]
    if absent := set(needed) - {column.name for column in other.columns}:
        raise InvalidRequest(f"`validation.dataset` lacks {quote_all(sorted(absent), most=100)}.")


def _refuse(request: TrainRequest, name: str, reason: str) -> None:
    if getattr(request, name) not in (None, {}):
        raise InvalidRequest(f"`{name}` {reason}.")


def _settle_task(
    request: TrainRequest, params: Params, roles: Roles, target: ColumnProfile
) -> Task:
    name, kind = quote(target.name), roles.type_of(target.name)
    if target.distinct < 2:
        held = "is empty" if not target.distinct else "has the same value in every row"
        raise InvalidRequest(f"The target {name} {held}, so there is nothing to learn.")
    if kind == "datetime":
        raise InvalidRequest(f"The target {name} holds dates. Predict a duration instead.")
    if request.task and params.task and request.task != params.task:
        raise InvalidRequest(
            f"`{request.algorithm}` with these `params` does {params.task}, not {request.task}."
        )
    task = request.task or params.task or params.metric_task
    if task is None and kind == "number":
        if request.exposure or len(request.targets) > 1:
            task = "regression"
        elif target.distinct == 2 or request.classes or request.multiclass:
            task = "classification"
        elif target.is_whole and target.distinct <= _MOST_VALUES_IN_DOUBT:
            raise InvalidRequest(
                f"The target {name} holds {target.distinct} different whole numbers, which may be "
                "classes or amounts. Set `task` to `classification` or `regression`."
            )
    task = task or ("regression" if kind == "number" else "classification")

    if task == "regression" and kind != "number":
        examples = quote_all((count.level for count in target.levels or []), most=3)
        raise InvalidRequest(
            f"A regression needs numbers, but the target {name} is of type {kind} ({examples}). "
            "Use a classifier, such as `logistic` or `boosting`."
        )
    rows = roles.rows - target.missing
    if task == "classification" and target.distinct > max(_MOST_VALUES_IN_DOUBT, rows / 2):
        raise InvalidRequest(
            f"The target {name} has {target.distinct:,} different values in {rows:,} rows, too "
            "many to be classes. Choose another target, or for numbers a regression."
        )
    return task


def _check_search(plan: Plan) -> None:
    params, request = plan.params, plan.request
    if params.metric_task not in (None, plan.task):
        raise InvalidRequest(f"`params.metric` `{params.metric}` is not for {plan.task}.")
    for name in params.algorithms or [] if isinstance(params, AutoParams) else []:
        if name not in ALGORITHMS:
            advice = suggest(name, ALGORITHMS)
            raise InvalidRequest(f"`params.algorithms` names {quote(name)}. {advice}")
        spec = ALGORITHMS[name]
        if spec.params().task not in (None, plan.task) and name != "glm":
            raise InvalidRequest(f"`params.algorithms` names `{name}`, which does no {plan.task}.")
        if request.offset and not spec.takes_offset:
            raise InvalidRequest(f"`params.algorithms` names `{name}`, which takes no `offset`.")
        check_size(
            request.model_copy(update={"algorithm": name}), spec.params(), plan.roles.rows, 0
        )
        if name == "ordinal" and not request.classes:
            raise InvalidRequest(
                "`ordinal` among `params.algorithms` needs `classes`, lowest first."
            )


def _check_classification(plan: Plan, target: ColumnProfile) -> None:
    request = plan.request
    _refuse(request, "exposure", "is for a regression")
    choices = CHOICES[request.algorithm].multiclass
    if request.multiclass and request.multiclass not in choices:
        offered = f"takes {quote_all(choices)}" if choices else "has no such choice"
        raise InvalidRequest(
            f"`multiclass` cannot be {quote(request.multiclass)}: `{request.algorithm}` {offered}."
        )
    if (request.multiclass or next(iter(choices), None)) != "one_vs_rest":
        _refuse(request, "normalize", "has no effect unless `multiclass` is `one_vs_rest`")
    if (
        request.algorithm == "ordinal"
        and not request.classes
        and target.type not in ("number", "boolean")
    ):
        levels = quote_all(count.level for count in target.levels or [])
        raise InvalidRequest(
            f"`ordinal` needs the order of {levels}. Give `classes`, lowest first."
        )
    if isinstance(plan.params, BoostingParams) and plan.params.monotone and target.distinct > 2:
        raise InvalidRequest("`params.monotone` needs a regression or two classes.")
    if request.classes and not request.where and request.weight is None and target.levels:
        order_classes(
            [spell(count.level) for count in target.levels],
            request,
            is_all=target.distinct <= len(target.levels),
        )


def order_classes(levels: list[str], request: TrainRequest, *, is_all: bool = True) -> list[str]:
    """Return the target's levels in the order of `classes`, which must name each once."""
    known = Category("", levels)
    places = [known.read(label) for label in request.classes or []]
    if is_all and not (sorted(places) == list(range(len(levels)))):
        raise InvalidRequest(
            f"`classes` must name each class of the target once: {quote_all(levels, most=30)}. "
            f"It has {quote_all(request.classes or [])}. To leave a class out, use `where`."
        )
    return [levels[int(place)] for place in places if place >= 0]


def _check_feature_options(plan: Plan) -> None:
    request, params = plan.request, plan.params
    types = {feature.name: feature.type for feature in plan.features}

    def require(field: str, name: str, *kinds: str) -> None:
        plan.roles.require(field, name)
        if name not in types:
            raise InvalidRequest(f"`{field}` names {quote(name)}, which is not a feature.")
        if kinds and types[name] not in kinds:
            raise InvalidRequest(
                f"`{field}` needs a {kinds[0]}, but {quote(name)} is of type {types[name]}. "
                "`types` can change that."
            )

    if not isinstance(params, PenalisedParams):
        _refuse(request, "reference_levels", "only has an effect on the linear families")
    for name, level in request.reference_levels.items():
        require("reference_levels", name, "category", "boolean", "text")
        profile = plan.roles.profiles[name]
        if profile.levels and profile.distinct == len(profile.levels):
            find_reference(Category(name, [spell(count.level) for count in profile.levels]), level)
    if isinstance(params, BoostingParams):
        for name in params.monotone:
            require("params.monotone", name, "number", "datetime")
    if isinstance(params, LinearParams) and isinstance(params.interactions, list):
        for one, other in params.interactions:
            require("params.interactions", one)
            require("params.interactions", other)
            if one == other:
                raise InvalidRequest(
                    f"`params.interactions` pairs {quote(one)} with itself. Use `degree`."
                )
    if isinstance(params, LinearParams):
        if (
            params.degree != 1
            and not {"number", "datetime"} & {*types.values()}
            and not params.interactions
        ):
            raise InvalidRequest("`params.degree` has no effect, since no feature is a number.")
        if params.interactions is True and len(types) == 1 and "datetime" not in types.values():
            raise InvalidRequest("`params.interactions` has no effect on one feature.")
    count = getattr(params, "max_features", None)
    if isinstance(count, int) and count > len(types):
        raise InvalidRequest(
            f"`params.max_features` is {count}, but there are {len(types)} features."
        )


def find_reference(column: Category, level: object) -> int:
    index = column.read(level)
    if not index >= 0:
        raise InvalidRequest(
            f"`reference_levels` names {quote(level)}, which is not a level of "
            f"{quote(column.name)}: {quote_all(column.levels, most=30)}."
        )
    return int(index)
