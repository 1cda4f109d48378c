"""Tells whether an Arrow stream can be read in this process, from its messages' headers alone.

Polars allocates what a header claims, and a compressed stream may hold any amount. The headers
are FlatBuffers, whose fields Arrow's `Message.fbs` numbers.
"""

import struct
from struct import unpack_from

_MARKER = b"\xff\xff\xff\xff"
_DICTIONARY, _RECORDS = 2, 3


def is_plain_stream(body: bytes) -> bool:
    """Whether this is a stream with no compression, and no size larger than the body could hold."""
    at = 0
    try:
        while body.startswith(_MARKER, at):
            size = unpack_from("<I", body, at + 4)[0]
            if not size:
                return at + 8 == len(body)
            header, at = memoryview(body)[at + 8 : at + 8 + size], at + 8 + size
            message = _follow(header, 0)
            length = _number(header, message, 3, "<Q")
            kind = _number(header, message, 1, "<B")
            if kind in (_DICTIONARY, _RECORDS):
                batch = _follow(header, _field(header, message, 2))
                if kind == _DICTIONARY:
                    batch = _follow(header, _field(header, batch, 1))
                if not _is_plain_batch(header, batch, length):
                    return False
            at += length
    except (struct.error, OverflowError):
        return False
    return 0 < at == len(body)


def _is_plain_batch(header: memoryview, batch: int, length: int) -> bool:
    nodes, buffers = (_vector(header, batch, index, 2) for index in (1, 2))
    return (
        not _field(header, batch, 3)
        # A value takes a bit at the least.
        and max([_number(header, batch, 0, "<Q"), *nodes]) <= 8 * length
        and max([0, *buffers]) <= length
        and sum(buffers[1::2]) <= length
        and sum(_vector(header, batch, 4, 1)) <= len(buffers)
    )


def _follow(header: memoryview, at: int) -> int:
    return at + unpack_from("<I", header, at)[0]


def _field(header: memoryview, table: int, index: int) -> int:
    """Return where a table's field is, or 0 if it is absent."""
    places = table - unpack_from("<i", header, table)[0]
    is_listed = 4 + 2 * index < unpack_from("<H", header, places)[0]
    offset = unpack_from("<H", header, places + 4 + 2 * index)[0] if is_listed else 0
    return offset and table + offset


def _number(header: memoryview, table: int, index: int, form: str) -> int:
    at = _field(header, table, index)
    return at and unpack_from(form, header, at)[0]


def _vector(header: memoryview, table: int, index: int, width: int) -> tuple[int, ...]:
    """Return the numbers in a field whose items are `width` of them each."""
    if not (at := _field(header, table, index)):
        return ()
    start = _follow(header, at)
    return unpack_from(f"<{width * unpack_from('<I', header, start)[0]}Q", header, start + 4)
