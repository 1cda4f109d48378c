"""Seeded damage to bytes and to JSON documents."""

import json
import struct
from copy import deepcopy

from tests.support.model_files import places

NUMBERS = [0, 1, -1, 2, 0.5, -0.0, 1e-320, 1e-17, 1e100, 1.7e308, -1.7e308, 2**31, 2**53 + 1]
NUMBERS += [2**63, -(2**63), 2**64 - 1, 10**30]
TEXTS = ["", " ", "NA", "nan", "-inf", "true", "1e999", "1,5", "1.234", "1.234,5", "007", "12%"]
TEXTS += ["$3", "(4)", "5 kg", "9" * 400, "1e-400", "\N{ARABIC-INDIC DIGIT ONE}", "²", "İ", "\0"]
TEXTS += ["0001-01-01T00:00+23:59", "9999-12-31T23:59:59.9999999-99:99", "1/2/03", "Feb 30, 2020"]
TEXTS += ["2020-01-01", "Total", "=1", "*", "^.*$", "a\0b", "a\nb", '"', "\ufeff", "😀", "%s{0}"]
VALUES = [*NUMBERS, *TEXTS, None, True, False, [], {}, [[]], [None], [[1, 2], [3]], {"a": {}}]
# Python cannot write or copy what nests as deeply as the parsers allow, so this stands for it.
_DEEP = "deeply nested"
VALUES += [_DEEP] * 3
_PIECES = [text.encode() for text in [*TEXTS, *map(str, NUMBERS), *',;|\t\r\n"\\[]{}:<>&=-']]
_PIECES += [b"\r\n", b"\n\n", b'""', b"\xff", b"\xc3", b"\xed\xa0\x80", b"\\ud800", b"NaN", b"null"]
_PIECES += [struct.pack("<q", size) for size in (0, -1, 8, 2**31 - 1, 2**40, -(2**63))]
_PIECES += ["\N{COMBINING ACUTE ACCENT}\N{COMBINING CEDILLA}".encode()]


def dump(document):
    return json.dumps(document).replace(f'"{_DEEP}"', "[" * 1000 + "]" * 1000).encode()


def change_bytes(random, content, *, most_repeats=300, keeps_length=False):
    content = bytearray(content)
    for _ in range(random.choice([1, 1, 2, 5])):
        at, way = random.randint(0, len(content)), random.randrange(2 if keeps_length else 7)
        end, piece = at + random.choice([1, 2, 8, 40]), random.choice(_PIECES)
        if way == 0:
            content[at : at + 1] = random.randbytes(1)
        elif way == 1:
            content[at : at + len(piece[:8])] = piece[:8]
        elif way == 2:
            del content[at : random.choice([end, end, None])]
        elif way == 3:
            content[at:at] = random.choice([piece, content[at:end]]) * most_repeats
        else:
            content[at:at] = piece
    return bytes(content)


def change_document(random, document):
    """Return a copy with a value or two replaced, removed, repeated or nested."""
    root = [deepcopy(document)]
    for _ in range(random.choice([1, 1, 2])):
        spots = list(places(root))
        # Shallow places are few, and would be lost among the values of rows.
        named = [spot for spot in spots if isinstance(spot[1], str)]
        owner, key = random.choice(random.choice([spots, named or spots]))
        way = random.randrange(8)
        if way == 0 and owner is not root:
            del owner[key]
        elif way == 1:
            owner[key] = [owner[key], deepcopy(owner[key])][: random.choice([1, 2])]
        elif way == 2:
            other, at = random.choice(spots)
            owner[key] = deepcopy(other[at])
        elif way < 6 and isinstance(owner[key], str | int | float):
            owner[key] = random.choice(TEXTS if isinstance(owner[key], str) else NUMBERS)
        else:
            owner[key] = deepcopy(random.choice(VALUES))
    return root[0]
