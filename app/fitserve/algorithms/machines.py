"""Fits scikit-learn's support vector machines, one for each column of a target."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC, SVR, LinearSVC, LinearSVR

from fitserve.algorithms.contract import Run
from fitserve.errors import FitFailed
from fitserve.schemas.params import SvmParams
from fitserve.scoring.arrays import Array
from fitserve.scoring.dense import Kernel, Linear

_MOST_LINEAR_STEPS = 1000
_MOST_KERNEL_STEPS_A_ROW = 200
# Up to this many rows, the machines share one matrix of the kernel's values.
_MOST_ROWS_IN_MEMORY = 5000


@dataclass(frozen=True)
class Machines:
    scorer: Linear | Kernel
    margins: Callable[[Array], Array]
    """The library's own margins."""
    warnings: list[str]

    def rescaled(self, slope: Array, shift: Array) -> Linear | Kernel:
        head = self.scorer if isinstance(self.scorer, Linear) else self.scorer.head
        head = Linear(head.weights * slope, head.bias * slope + shift)
        return head if isinstance(self.scorer, Linear) else replace(self.scorer, head=head)


def fit_machines(Z: Array, Y: Array, weight: Array, params: SvmParams, run: Run) -> Machines:
    """Fit classifiers if `Y` is boolean, and otherwise regressions."""
    if params.kernel == "linear":
        return _fit_linear(Z, Y, weight, params, run)
    assert params.gamma is not None
    constant = 1.0 if params.kernel == "poly" else 0.0
    if params.kernel == "poly":
        largest = params.gamma * np.einsum("ij,ij->i", Z, Z).max() + constant
        # The library keeps the kernel's values in float32.
        if largest > float(np.finfo(np.float32).max) ** (1 / params.degree):
            raise FitFailed("The `poly` kernel's values overflow. Lower `gamma` or `degree`.")
    blank = Linear(np.zeros((0, 0)), np.zeros(0))
    kernel = Kernel(params.kernel, params.gamma, params.degree, constant, Z, blank)
    if params.landmarks:
        return _fit_on_landmarks(kernel, Y, weight, params, run)

    options = {"kernel": params.kernel} | _kernel_options(kernel)
    is_shared = len(Z) <= _MOST_ROWS_IN_MEMORY
    inputs = kernel.similarities(Z) if is_shared else Z
    options |= {"kernel": "precomputed"} if is_shared else {"cache_size": 500}
    options |= {"C": params.C, "max_iter": _MOST_KERNEL_STEPS_A_ROW * max(len(Z), 1000)}
    machines = _fit_each(
        lambda: SVC(**options) if Y.dtype == bool else SVR(epsilon=params.epsilon, **options),
        inputs,
        Y,
        weight,
        run,
    )
    weights = np.zeros(Y.shape)
    for place, machine in enumerate(machines):
        weights[machine.support_, place] = machine.dual_coef_[0]
    support = weights.any(axis=1)
    head = Linear(weights[support], np.array([machine.intercept_[0] for machine in machines]))
    return Machines(
        replace(kernel, support=Z[support], head=head),
        lambda rows: _margins(machines, _library_kernel(rows, kernel) if is_shared else rows),
        _warnings(any(machine.fit_status_ for machine in machines)),
    )


def _fit_linear(Z: Array, Y: Array, weight: Array, params: SvmParams, run: Run) -> Machines:
    # The squared losses have a primal solver, which is quick and draws no random numbers.
    options = {"C": params.C, "dual": False, "max_iter": _MOST_LINEAR_STEPS}
    regression = {"loss": "squared_epsilon_insensitive", "epsilon": params.epsilon}
    machines = _fit_each(
        lambda: LinearSVC(**options) if Y.dtype == bool else LinearSVR(**options, **regression),
        Z,
        Y,
        weight,
        run,
    )
    scorer = Linear(
        np.column_stack([machine.coef_.ravel() for machine in machines]),
        np.array([machine.intercept_[0] for machine in machines]),
    )
    has_stopped = any(machine.n_iter_ >= _MOST_LINEAR_STEPS for machine in machines)
    return Machines(scorer, lambda rows: _margins(machines, rows), _warnings(has_stopped))


def _fit_on_landmarks(
    kernel: Kernel, Y: Array, weight: Array, params: SvmParams, run: Run
) -> Machines:
    """Fit linear machines on Nystroem's approximation of the kernel's feature space."""
    Z = kernel.support
    rows = np.random.default_rng(run.seed).permutation(len(Z))[: params.landmarks]
    kernel = replace(kernel, support=Z[rows])
    values, vectors = np.linalg.eigh(kernel.similarities(kernel.support))
    kept = values > 1e-7 * values[-1]
    basis = vectors[:, kept] / np.sqrt(values[kept])
    blocks = np.array_split(Z, len(Z) // 2000 + 1)
    mapped = np.concatenate([kernel.similarities(block) @ basis for block in blocks])
    linear = _fit_linear(mapped, Y, weight, params, run)
    assert isinstance(linear.scorer, Linear)
    return Machines(
        replace(kernel, head=Linear(basis @ linear.scorer.weights, linear.scorer.bias)),
        lambda rows: linear.margins(_library_kernel(rows, kernel) @ basis),
        linear.warnings,
    )


def _fit_each(make: Callable[[], Any], Z: Array, Y: Array, weight: Array, run: Run) -> list[Any]:
    def fit(place: int) -> Any:
        return make().fit(Z, Y[:, place], sample_weight=weight)

    if run.threads == 1:
        return list(map(fit, range(Y.shape[1])))
    with ThreadPoolExecutor(run.threads) as pool:
        return list(pool.map(fit, range(Y.shape[1])))


def _kernel_options(kernel: Kernel) -> dict[str, Any]:
    return {"gamma": kernel.gamma, "degree": kernel.degree, "coef0": kernel.constant}


def _library_kernel(Z: Array, kernel: Kernel) -> Array:
    options = _kernel_options(kernel)
    return pairwise_kernels(Z, kernel.support, kernel.function, filter_params=True, **options)


def _margins(machines: list[Any], Z: Array) -> Array:
    return np.column_stack([getattr(one, "decision_function", one.predict)(Z) for one in machines])


def _warnings(has_stopped: bool) -> list[str]:
    return ["The SVM did not converge. Lower `C`, or choose another kernel."] * has_stopped
