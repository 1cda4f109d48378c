"""Assembles the ONNX model: members, their blend, the outputs and the metadata."""

import json
from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from fitserve.errors import InvalidRequest
from fitserve.onnx_export.check import check_model
from fitserve.onnx_export.columns import declare_inputs, read
from fitserve.onnx_export.dense import score_dense
from fitserve.onnx_export.features import encode
from fitserve.onnx_export.graph import DOUBLE, INT64, OPSETS, Graph, Value, join
from fitserve.onnx_export.links import apply_link
from fitserve.onnx_export.trees import score_trees
from fitserve.scoring.arrays import Array
from fitserve.scoring.artifact import Artifact, Label, Target
from fitserve.scoring.columns import Category, Column
from fitserve.scoring.member import Member
from fitserve.scoring.spelling import spell
from fitserve.scoring.trees import Trees

_NOT_FINITE = "A row is too far from the training rows to have a finite prediction"
_CONVENTIONS = """\
There is one input of shape [rows] for each raw column. A number is a double, and a date a double \
of seconds since 1970 began in UTC; NaN is a gap. A category or boolean is a string, spelt as in \
the metadata's `levels`; the empty string is a gap. An unseen level is scored as a typical row. \
A row that the server would refuse fails the run."""
_DIFFERENCES = [
    "Levels match exactly. Another letter case, two outer spaces, `20` for `020`, `true` for "
    "`Yes`, or a marker of a gap such as `NA` that is not a level, is an unseen level.",
    "Numbers and dates are not read from text.",
    "There are no warnings of unseen levels or far-out numbers, no intervals and no explanations.",
    "Sums are taken in another order, so the last digits may differ, and with them the label of a "
    "row whose probability ties with the threshold or with another class's.",
]


def to_onnx(artifact: Artifact, *, name: str, threshold: float | None = None) -> bytes:
    """Return a model that ONNX Runtime has been seen to score as the artifact does.

    The threshold overrides the artifact's. Where the answers would differ, this raises
    `InvalidRequest`.
    """
    if threshold is None:
        threshold = artifact.threshold
    elif len(artifact.classes or ()) != 2:
        raise InvalidRequest("`threshold` has no effect unless the version has two classes.")
    labels = _as_array(artifact.classes) if artifact.classes else None
    content = _build(artifact, name, labels, threshold).SerializeToString()
    check_model(content, artifact, labels, threshold)
    return content


def _as_array(classes: list[Label]) -> Array:
    """Keep the labels' type if a tensor can hold them all, and otherwise spell them."""
    labels = np.array(classes)
    is_kept = labels.dtype.kind in "bif" and labels.tolist() == classes
    return labels if is_kept else np.array([spell(label) for label in classes])


def _build(
    artifact: Artifact, name: str, labels: Array | None, threshold: float | None
) -> ModelProto:
    inputs, taken = declare_inputs(artifact.reader.columns), set(artifact.reader.names)
    graph = Graph(taken)
    answers = _answer(artifact, read(graph, artifact))

    def output(role: str, value: Value, element: int, *widths: int) -> ValueInfoProto:
        while role in taken:
            role += "_"
        value.op("Identity", output=role)
        return helper.make_tensor_value_info(role, element, ["rows", *widths])

    if labels is not None:
        chosen = graph.constant(labels)[_choose_classes(answers, threshold)]
        outputs = [
            output("predictions", chosen, helper.np_dtype_to_tensor_dtype(labels.dtype)),
            output("probabilities", answers, DOUBLE, len(labels)),
        ]
    elif len(artifact.targets) == 1:
        outputs = [output("predictions", answers.flatten(), DOUBLE)]
    else:
        outputs = [output("predictions", answers, DOUBLE, len(artifact.targets))]
    opsets = [helper.make_opsetid(*opset) for opset in OPSETS.items()]
    model = helper.make_model(
        helper.make_graph(graph.nodes, name, inputs, outputs, list(graph.constants.values())),
        opset_imports=opsets,
        ir_version=helper.find_min_ir_version_for(opsets),
        producer_name="fitserve",
        producer_version=version("fitserve"),
        doc_string=" ".join([_CONVENTIONS, "Unlike on the server:", *_DIFFERENCES]),
    )
    helper.set_model_props(model, _describe(artifact, threshold))
    return model


def _describe(artifact: Artifact, threshold: float | None) -> dict[str, str]:
    facts = {
        "targets": [target.column.name for target in artifact.targets],
        "classes": artifact.classes,
        "threshold": threshold,
        "offset": artifact.offset and artifact.offset.name,
        "exposure": artifact.exposure and artifact.exposure.name,
        "levels": {one.name: one.levels for one in artifact.features if isinstance(one, Category)},
        "differences": _DIFFERENCES,
    }
    return {key: json.dumps(fact) for key, fact in facts.items() if fact is not None}


def _answer(artifact: Artifact, X: Value) -> Value:
    offset = X.columns([len(artifact.features)]) if artifact.offset else None
    answers = join([_blend(target, X, artifact.features, offset) for target in artifact.targets])
    if artifact.exposure:
        answers = answers * X.columns([-1])
    return answers.fail_where(answers.op("IsNaN") | answers.op("IsInf"), _NOT_FINITE)


def _blend(target: Target, X: Value, columns: Sequence[Column], offset: Value | None) -> Value:
    total, *others = (_predict(member, X, columns, offset) for member in target.members)
    if others:
        total = total * float(target.members[0].weight)
    for member, own in zip(target.members[1:], others, strict=True):
        total = total + own * float(member.weight)
    if target.sharpness != 1:
        total = total ** float(target.sharpness)
        total = total / total.row_sums()
    return total if target.floor is None else total.op("Max", float(target.floor))


def _predict(member: Member, X: Value, columns: Sequence[Column], offset: Value | None) -> Value:
    Z = encode(member, X, columns)
    has_levels = any(isinstance(column, Category) for _, column in member.describe(columns))
    scores = join(
        [
            score_trees(scorer, Z, has_levels=has_levels)
            if isinstance(scorer, Trees)
            else score_dense(scorer, Z)
            for scorer in member.scorers
        ]
    )
    return apply_link(member.link, scores if offset is None else scores + offset)


def _choose_classes(probabilities: Value, threshold: float | None) -> Value:
    if threshold is None:
        return probabilities.op("ArgMax", axis=1, keepdims=0)
    return (probabilities.columns(1) >= float(threshold)).to(INT64)
