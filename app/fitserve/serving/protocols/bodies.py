"""Bodies that more than one protocol takes: files, and JSON that is mostly numbers."""

from threading import local
from typing import Any, cast

import numpy as np
import simdjson

from fitserve.schemas.base import validate
from fitserve.schemas.datasets import ReadOptions
from fitserve.scoring.arrays import Array
from fitserve.scoring.reader import Rows
from fitserve.serving.protocols.calls import THREAD, Call, dump_json
from fitserve.settings import MIB
from fitserve.tables.bodies import read_any, read_plain
from fitserve.tables.delimited import count_character
from fitserve.tables.uploads import is_packed

# In a smaller body, the numbers are too few to be worth a second parser.
_FEWEST_BYTES = 2048
_MOST_OTHER_VALUES = 20
_MOST_KEPT_BYTES = 16 * MIB


class _Kept(local):
    """A parser for each thread. Touching fresh buffers would take as long as the parsing does."""

    def __init__(self) -> None:
        self.parser = simdjson.Parser()


_kept = _Kept()


def read_table(call: Call, content: bytes, asked: dict[str, Any]) -> Rows:
    """Read a file, taking the options for that out of `asked`."""
    given = {name: asked.pop(name) for name in ReadOptions.model_fields if name in asked}
    options, reader = validate(ReadOptions, given), call.served.artifact.reader
    call.need(THREAD)
    if not given and (rows := read_plain(content, call.settings, reader)):
        return rows
    if not is_packed(content[:4], options):
        call.need_to_parse(len(content))
    return read_any(content, options, call.settings, reader)


def parse_with_numbers(call: Call, text: bytes, *paths: str, takes_nan: bool = False) -> Any:
    """Parse JSON. If one of these JSON pointers leads to plain numbers, they become an array."""
    if len(text) >= _FEWEST_BYTES and call.served.artifact.reader.is_numeric:
        call.need_to_parse(len(text), as_numbers=True)
        try:
            root = (_kept.parser if len(text) <= _MOST_KEPT_BYTES else simdjson.Parser()).parse(
                text
            )
            for path in paths:
                if (document := _lift(root, path.split("/")[1:], text)) is not None:
                    return document
        except (ValueError, TypeError, RuntimeError, RecursionError):
            pass
    return call.parse_json(text, takes_nan=takes_nan)


def _lift(root: Any, keys: list[str], text: bytes) -> Any:
    """Return the document with an array at these keys, if that is what its lists amount to."""
    way = [root]
    for key in keys:
        if isinstance(way[-1], simdjson.Object) and key in way[-1]:
            way.append(way[-1][key])
        elif isinstance(way[-1], simdjson.Array) and key == "0" and len(way[-1]) == 1:
            way.append(way[-1][0])
        else:
            return None
    if (numbers := _numbers(way.pop())) is None:
        return None
    document: Any = numbers
    lists = 1 + len(numbers) * (numbers.ndim == 2)
    for parent, key in zip(reversed(way), reversed(keys), strict=True):
        if isinstance(parent, simdjson.Array):
            document, lists = [document], lists + 1
            continue
        names = list(parent)
        if len(names) > _MOST_OTHER_VALUES or len(set(names)) < len(names):
            return None
        others = {name: _plain(parent[name]) for name in names if name != key}
        document, lists = others | {key: document}, lists + dump_json(others).count(b"[")
    # The parser flattens any nesting. Counting the brackets shows that there was none.
    return document if count_character(text, "[") == lists else None


def _numbers(node: Any) -> Array | None:
    if not (isinstance(node, simdjson.Array) and len(node)):
        return None
    numbers = np.frombuffer(node.as_buffer(of_type="d"))
    if not isinstance(node[0], simdjson.Array):
        return numbers
    widths = set(map(len, cast(Any, node)))
    return numbers.reshape(len(node), widths.pop()) if len(widths) == 1 else None


def _plain(node: Any) -> Any:
    if isinstance(node, simdjson.Object):
        return node.as_dict()
    return node.as_list() if isinstance(node, simdjson.Array) else node
