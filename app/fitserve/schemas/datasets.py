"""Datasets, their columns, and the options that say how to read a file."""

import codecs
import re
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal

from pydantic import Field, field_validator

from fitserve.schemas.base import Answer, Label, Request

ColumnType = Literal["number", "category", "boolean", "datetime", "text"]
DecimalMark = Literal[".", ","]
Format = Literal["csv", "tsv", "parquet", "arrow", "json", "jsonl", "xlsx"]
# Python has these codecs too. No file is saved in them, and some take quadratic time.
_NOT_FOR_FILES = ("idna", "punycode", "unicode-escape", "raw-unicode-escape")


class ReadOptions(Request):
    format: Format | None = None
    """By default, recognised from the content. Any of them may be gzipped."""
    separator: str | None = Field(None, max_length=3)
    """The character between CSV fields. By default a comma, semicolon, tab or bar."""
    decimal: DecimalMark | None = None
    """The decimal mark, where the file leaves it ambiguous."""
    encoding: str = Field("utf-8", pattern=r"^[\w. -]{1,40}$")
    """The encoding of a text file, such as `cp1252` or `utf-16`."""
    date_format: str | None = Field(
        None, pattern=r"^([^%]|%[aAbBdfHIjmMpSyYzZ%])+$", max_length=100
    )
    """How dates are written, such as `%d/%m/%Y`, where the file leaves it ambiguous."""
    header_line: int | None = Field(None, ge=1, le=10_000)
    """The line of the header, where the wrong one was taken."""
    sheet: str | None = Field(None, max_length=100)
    """The name of a workbook's sheet, where several hold tables."""

    @field_validator("date_format")
    @classmethod
    def _has_a_year(cls, form: str | None) -> str | None:
        codes = re.findall("%([^%])", form or "%Y")
        if len(set(codes)) < len(codes) or not {"y", "Y"} & set(codes):
            raise ValueError("give a format with a year and no code twice, such as `%d/%m/%Y`.")
        return form

    @field_validator("separator")
    @classmethod
    def _one_character(cls, separator: str | None) -> str | None:
        separator = "\t" if separator in ("tab", r"\t") else separator
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n\0'):
            raise ValueError("give one ASCII character, or `tab`.")
        return separator

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str) -> str:
        with suppress(LookupError, UnicodeError):
            "".encode(encoding)
            if codecs.lookup(encoding).name not in _NOT_FOR_FILES:
                return encoding
        raise ValueError("this is not the name of a text encoding.")


class UploadOptions(ReadOptions):
    filename: str | None = Field(None, pattern=r"^[^\x00-\x1f]{1,255}$")
    """What lists call it. A form's file has its own name by default."""


def as_filename(text: str) -> str | None:
    """Return as much of a file's own name as an upload may have."""
    return "".join(filter(str.isprintable, text))[:255] or None


class LevelCount(Answer):
    level: Label
    rows: int


class Histogram(Answer):
    edges: list[float] | list[str]
    """One more than `counts`. A bin holds its left edge."""
    counts: list[int]


class StrayValue(Answer):
    row: int
    value: str


class Column(Answer):
    name: str
    type: ColumnType
    missing: int
    """The number of rows with no value."""


class ColumnProfile(Column):
    distinct: int
    """Past 100,000, an estimate."""
    min: float | str | None = None
    max: float | str | None = None
    mean: float | None = None
    histogram: Histogram | None = None
    levels: list[LevelCount] | None = None
    """The commonest levels of a category."""
    is_whole: bool = False
    """Whether every number is a whole number."""
    is_row_number: bool = False
    """Whether the column counts the rows, from 0 or from 1."""
    is_quoted: bool = False
    """Whether a format that has types held these values as text."""
    decimal: DecimalMark = "."
    is_grouped: bool = False
    """Whether the file separates the thousands in this column."""
    unit: str | None = None
    """The sign or word beside the numbers, which is read past."""
    date_format: str | None = None
    is_wordy: bool = False
    """Whether text is made of words that recur, and so can be learnt from."""
    respelt: dict[str, str] = {}
    """Some spellings that were read as a commoner one."""
    strays: int = 0
    """The number of rows, in a column of numbers or dates, that hold something else."""
    stray_examples: list[StrayValue] = []


class Dataset(Answer):
    id: str
    """Follows from the content: the same file, read the same way, is the same dataset."""
    filename: str | None = None
    """The name that it was uploaded under."""
    created_at: datetime
    rows: int
    columns: list[Column]
    warnings: list[str]


class ProfiledDataset(Dataset):
    columns: list[ColumnProfile]  # type: ignore[assignment]
    left_out: dict[str, str] = {}
    """The columns that training leaves out unless they are asked for, each with the reason."""


class DatasetRows(Answer):
    rows: list[dict[str, Any]]
