"""Refuses fits that cannot be right, or cannot finish in reason."""

from fitserve.errors import InvalidRequest, InvalidRows, quote
from fitserve.schemas.algorithms import CHOICES
from fitserve.schemas.datasets import ColumnProfile
from fitserve.schemas.params import LinearParams, Params, SvmParams
from fitserve.schemas.training import TrainRequest

EXACT_KERNEL_ROWS = 25_000
DEFAULT_LANDMARKS = 1000
MOST_KERNEL_RIDGE_ROWS = 15_000
_MOST_KERNEL_ROWS = 200_000
_MOST_SEPARATE_MODELS = 500
_MOST_ROWS_BY_CLASSES = 100_000_000


def check_target_range(params: Params, target: ColumnProfile, *, is_rate: bool) -> None:
    """Of a rate, the profile shows only whether it is ever negative."""
    low, high = target.min, target.max
    if isinstance(low, float) and isinstance(high, float) and (low < 0 or not is_rate):
        check_range(params, quote(target.name), low, high)


def check_range(params: Params, what: str, low: float, high: float) -> None:
    family = params.distribution
    subject, need = f"The {family} family" if family else "A regression", None
    if family in ("gamma", "inverse_gaussian") and low <= 0:
        need = "a positive target", "Keep the positive rows with `where`, or use `tweedie`."
    elif family in ("poisson", "negative_binomial", "tweedie") and low < 0:
        need = "a non-negative target", "Correct the negative rows, or use `gaussian`."
    elif family == "binomial" and not 0 <= low <= high <= 1:
        need = "classes, or proportions from 0 to 1", "For classes, set `task` to `classification`."
    elif params.metric == "deviance" and low < 0:
        subject = "The `metric` `deviance`"
        need = "a target that is never negative", "Correct the negative rows, or use `rmse`."
    elif max(-low, high) > 1e100:
        need = "a target below 1e100", "Rescale it."
    if need:
        raise InvalidRows(
            f"{subject} needs {need[0]}, but {what} runs from {low:g} to {high:g}. {need[1]}"
        )


def check_size(request: TrainRequest, params: Params, rows: int, n_classes: int) -> None:
    if isinstance(params, SvmParams) and params.kernel != "linear" and rows > _MOST_KERNEL_ROWS:
        raise InvalidRequest(
            f"A kernel SVM takes up to {_MOST_KERNEL_ROWS:,} rows, and the table has {rows:,}. "
            "Use `boosting`, `neural_net`, or the `linear` kernel."
        )
    if request.algorithm == "kernel_ridge" and rows > MOST_KERNEL_RIDGE_ROWS:
        raise InvalidRequest(
            f"`kernel_ridge` takes up to {MOST_KERNEL_RIDGE_ROWS:,} rows, and the table has "
            f"{rows:,}. Use `svm`, `boosting` or `neural_net`."
        )
    choices = CHOICES[request.algorithm].multiclass
    is_separate = (request.multiclass or next(iter(choices), None)) == "one_vs_rest"
    if request.algorithm in ("auto", "neural_net", "tree") and not is_separate:
        return
    most = _MOST_ROWS_BY_CLASSES // rows
    if is_separate or not isinstance(params, LinearParams):
        most = min(most, _MOST_SEPARATE_MODELS)
    if n_classes > max(most, 2):
        raise InvalidRequest(
            f"On {rows:,} rows, `{'one_vs_rest' if is_separate else request.algorithm}` takes up "
            f"to {max(most, 2):,} classes, and the target has {n_classes:,}. Use `neural_net` or "
            "`tree`, with the default `multiclass`."
        )
