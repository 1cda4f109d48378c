"""The linear, kernel and network scorers."""

import numpy as np

from fitserve.onnx_export.graph import Value
from fitserve.onnx_export.links import expit
from fitserve.scoring.arrays import Array
from fitserve.scoring.dense import Kernel, Linear, Network


def score_dense(scorer: Linear | Kernel | Network, Z: Value) -> Value:
    if isinstance(scorer, Linear):
        return _affine(Z, scorer.weights, scorer.bias)
    if isinstance(scorer, Kernel):
        return score_dense(scorer.head, _similarities(scorer, Z))
    for layer in scorer.layers[:-1]:
        Z = score_dense(layer, Z)
        Z = expit(Z) if scorer.activation == "logistic" else Z.op(scorer.activation.title())
    return score_dense(scorer.layers[-1], Z)


def _affine(Z: Value, weights: Array, bias: Array) -> Value:
    # ONNX Runtime may fold a factor beside a `MatMul` into a float32 attribute.
    return Z.op("Gemm", weights.astype(np.float64), bias.astype(np.float64))


def _similarities(kernel: Kernel, Z: Value) -> Value:
    Z = Z if kernel.stretch is None else Z * kernel.stretch
    gamma, support, constant = float(kernel.gamma), kernel.support, float(kernel.constant)
    if kernel.function in ("poly", "sigmoid"):
        products = _affine(Z, gamma * support.T, np.full(len(support), constant))
        return (
            products ** float(kernel.degree) if kernel.function == "poly" else products.op("Tanh")
        )
    exponents = _affine(Z, 2 * gamma * support.T, -gamma * np.vecdot(support, support))
    exponents = exponents - (Z * Z).row_sums() * gamma
    if kernel.function == "laplace":
        exponents = (constant - exponents).op("Abs").op("Sqrt").op("Neg")
    return exponents.op("Exp")
