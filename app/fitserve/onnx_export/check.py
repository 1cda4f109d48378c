"""Runs an export with ONNX Runtime, and compares its answers with the artifact's."""

import numpy as np
from onnxruntime import InferenceSession, SessionOptions

from fitserve.errors import RowError
from fitserve.onnx_export.graph import cannot_export
from fitserve.onnx_export.probes import make_probes
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact, choose_classes
from fitserve.scoring.columns import Category

TOLERANCE = 1e-9


def check_model(
    content: bytes, artifact: Artifact, labels: Array | None, threshold: float | None
) -> None:
    """Refuse a model that differs from the artifact.

    A probability's difference is taken as it is. A number's is relative to that number or, since
    terms cancel near 0, to the mean size of the usual rows' answers.
    """
    options = SessionOptions()
    options.intra_op_num_threads = 1
    session = InferenceSession(content, options, providers=["CPUExecutionProvider"])
    scale, worst, n_rows, n_mislabelled = None, 0.0, 0, 0
    for block in make_probes(artifact):
        inputs, expected = _ask_artifact(artifact, block)
        if not len(expected):
            continue
        outputs = session.run(None, inputs)
        if scale is None:
            scale = abs(expected).mean(axis=0) + 1e-300 if labels is None else 1.0
        found = outputs[-1].reshape(expected.shape)
        worst = (abs(found - expected) / np.maximum(abs(expected), scale)).max(initial=worst)
        n_rows += len(expected)
        if labels is not None:
            n_mislabelled += (outputs[0] != labels[choose_classes(found, threshold)]).sum()
    if not worst <= TOLERANCE:
        raise cannot_export(
            f"On {n_rows:,} trial rows, the ONNX model's answers differ from this version's by up "
            f"to {worst:.2g} of their size, and {TOLERANCE:g} is allowed."
        )
    if n_mislabelled:
        raise cannot_export(
            f"The ONNX model gives another label for {n_mislabelled:,} of {n_rows:,} trial rows."
        )


def _ask_artifact(artifact: Artifact, X: Array) -> tuple[dict[str, Array], Array]:
    """Return the graph's inputs and the artifact's answers, without the rows that it refuses."""
    X, inputs = X.copy(), {}
    for place, column in enumerate(artifact.reader.columns):
        values = X[:, place]
        if isinstance(column, Category):
            # `UNSEEN` is -1, and so picks the last.
            unseen = "unseen " + max(column.levels, key=len, default="")
            texts = np.array([*column.levels, "", unseen], dtype=object)
            values = texts[np.nan_to_num(values, nan=len(column.levels)).astype(np.int64)]
            X[:, place] = [column.read(text) for text in values]
        inputs[column.name] = values
    kept = np.arange(len(X))
    while len(kept):
        try:
            return {name: own[kept] for name, own in inputs.items()}, artifact.predict(X[kept])
        except RowError as error:
            kept = np.delete(kept, error.args[0])
    return {}, np.empty(0)
