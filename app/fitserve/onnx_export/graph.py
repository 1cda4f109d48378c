"""Builds an ONNX graph from expressions. A Python float is a double, and an int an int64."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import count
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from fitserve.errors import InvalidRequest
from fitserve.scoring.arrays import Array

DOUBLE, INT64, BOOL = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.BOOL
ML = "ai.onnx.ml"
OPSETS = {"": 21, ML: 5}
# Protobuf holds 2**31 bytes, and the rest is room for names and levels.
MOST_BYTES = 2_000_000_000


def cannot_export(cause: str) -> InvalidRequest:
    return InvalidRequest(f"{cause} `format=fitserve` exports any version exactly.")


def _operator(kind: str) -> Callable[["Value", Any], "Value"]:
    def apply(value: "Value", other: Any) -> "Value":
        # ONNX Runtime drops a step by a lone constant that would do nothing in float32, so such a
        # step takes an exact way round.
        if not isinstance(other, Value) and np.size(other) == 1:
            if kind in ("Mul", "Div") and 0 < abs(other - 1) < 1e-6:
                return apply(apply(value, other * 2), 0.5)
            if kind in ("Add", "Sub") and 0 < abs(other) < 1e-37:
                return ((other if kind == "Sub" else -other) - value).op("Neg")
        return value.op(kind, other)

    return apply


@dataclass(frozen=True)
class Value:
    """A tensor in a graph. Indexing it gathers along its first axis."""

    graph: "Graph"
    name: str

    # An array on the left then leaves the operation to this class.
    __array_ufunc__ = None
    __add__, __sub__ = _operator("Add"), _operator("Sub")
    __mul__, __truediv__, __pow__ = _operator("Mul"), _operator("Div"), _operator("Pow")
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, equals = _operator("And"), _operator("Or"), _operator("Equal")

    def __rsub__(self, other: Any) -> "Value":
        return self.graph.op("Sub", other, self)

    def __getitem__(self, places: Any) -> "Value":
        return self.op("Gather", places)

    def op(self, kind: str, *others: Any, **attributes: Any) -> "Value":
        return self.graph.op(kind, self, *others, **attributes)

    def to(self, element: int) -> "Value":
        return self.op("Cast", to=element)

    def columns(self, places: Any) -> "Value":
        return self.op("Gather", np.asarray(places, dtype=np.int64), axis=1)

    def choose(self, if_true: Any, if_false: Any) -> "Value":
        return self.op("Where", if_true, if_false)

    def clip(self, low: float, high: float) -> "Value":
        return self.op("Max", low).op("Min", high)

    def row_sums(self) -> "Value":
        return self.op("ReduceSum", [1])

    def row_any(self) -> "Value":
        return self.to(DOUBLE).row_sums() > 0.0

    def flatten(self) -> "Value":
        return self.op("Reshape", [-1])

    def fail_where(self, is_faulty: "Value", message: str) -> "Value":
        """Return these doubles, in a run that fails with the message if any flag is set."""
        # ONNX has no assertion, but an index out of range is an error that names its node.
        places = is_faulty.row_any().to(INT64)
        return self + self.graph.op("Gather", [0.0], places, name=message)


def join(parts: Sequence[Value]) -> Value:
    """Put matrices side by side."""
    return parts[0].op("Concat", *parts[1:], axis=1) if len(parts) > 1 else parts[0]


class Graph:
    def __init__(self, taken: Collection[str]) -> None:
        """No name that the graph makes up is among those taken."""
        self.nodes: list[NodeProto] = []
        self.constants: dict[object, TensorProto] = {}
        self._names = (name for number in count() if (name := f"_{number}") not in taken)
        self._bytes = 0

    def constant(self, content: Any) -> Value:
        array = np.asarray(content, order="C")
        key = array.dtype, array.shape, sha256(array.tobytes()).digest()
        if key not in self.constants:
            self.constants[key] = self.tensor(array)
            self.constants[key].name = next(self._names)
        return Value(self, self.constants[key].name)

    def tensor(self, array: Array) -> TensorProto:
        self._reserve(array.nbytes)
        return numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array)

    def integers(self, array: Array) -> list[int]:
        """Return an attribute's list. Indices and flags together take under 4 bytes each."""
        self._reserve(4 * len(array))
        return array.astype(np.int64).tolist()

    def op(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> Value:
        output = output or next(self._names)
        self.nodes.append(helper.make_node(kind, self._name_all(inputs), [output], **attributes))
        return Value(self, output)

    def drain(
        self, step: Callable[..., Sequence[Value]], sums: Value, *pending: tuple[Value, int]
    ) -> Value:
        """Repeat `sums, *pending = step(sums, *pending)` until none are pending, and return sums.

        All are vectors. Those pending have one length, and come with their element types.
        """
        elements = [DOUBLE, *(element for _, element in pending)]
        first = [sums, *(value for value, _ in pending)]
        outer, self.nodes = self.nodes, []
        turn, goes_on, *before = (Value(self, next(self._names)) for _ in range(2 + len(first)))
        after = step(*before)
        has_more = after[1].op("Size") > 0

        def declare(flag: Value, state: Sequence[Value]) -> list[ValueInfoProto]:
            vectors = zip(state, elements, strict=True)
            return [
                helper.make_tensor_value_info(flag.name, BOOL, []),
                *(helper.make_tensor_value_info(one.name, kind, [None]) for one, kind in vectors),
            ]

        inputs = [helper.make_tensor_value_info(turn.name, INT64, []), *declare(goes_on, before)]
        body = helper.make_graph(self.nodes, next(self._names), inputs, declare(has_more, after))
        self.nodes = outer
        names = ["", *self._name_all([first[1].op("Size") > 0, *first])]
        outputs = [next(self._names) for _ in first]
        self.nodes.append(helper.make_node("Loop", names, outputs, body=body))
        return Value(self, outputs[0])

    def _name_all(self, inputs: Sequence[Any]) -> list[str]:
        return [(one if isinstance(one, Value) else self.constant(one)).name for one in inputs]

    def _reserve(self, n_bytes: int) -> None:
        self._bytes += n_bytes
        if self._bytes > MOST_BYTES:
            raise cannot_export(
                "This version is too large for an ONNX file, which holds 2 GB. Train a smaller one."
            )
