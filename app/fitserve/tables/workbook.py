"""Writes a workbook's sheet as tab-separated text, which is then read as any other file is."""

import csv
from datetime import date, time, timedelta
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from fitserve.errors import InvalidTable, TooLarge, quote, quote_all, suggest
from fitserve.scoring.spelling import spell

_DAMAGE = (BadZipFile, CalamineError, NotImplementedError, ValueError)


def write_sheet(path: Path, name: str | None, target: Path, max_bytes: int) -> list[str]:
    """Write the named sheet, or the one that holds the table, and return notes on the choice."""
    try:
        with ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size > max_bytes:
            raise TooLarge(f"Unpacked, the workbook is over the limit of {max_bytes:,} bytes.")
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        name, notes = _choose_sheet(book, name)
        sheet = book.get_sheet_by_name(name)
        height, width = (last + 1 for last in sheet.end or (0, 0))
        # A cell that holds something takes some 25 bytes.
        if height * width > 10**6 + 4 * size:
            raise TooLarge(
                f"The sheet reaches row {height:,} and column {width:,}, and over 99% of that is "
                "empty. Delete the cells that lie outside the table."
            )
        rows = sheet.to_python(skip_empty_area=False)
    except OverflowError as error:
        raise InvalidTable(
            "A cell is formatted as a date or a duration, but is too large for one. Correct it."
        ) from error
    except BaseException as error:
        # A panic in Rust arrives as a class that cannot be imported.
        if not (isinstance(error, _DAMAGE) or type(error).__name__ == "PanicException"):
            raise
        raise InvalidTable(
            "The file is no workbook, or is damaged or cut short. Send the table itself, plain or "
            "gzipped."
        ) from error
    with target.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t", lineterminator="\n").writerows(
            map(_spell_cell, row) for row in rows
        )
    return notes


def _choose_sheet(book: CalamineWorkbook, name: str | None) -> tuple[str, list[str]]:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if name is not None:
        if name not in names:
            raise InvalidTable(
                f"`sheet` names {quote(name)}, which is not a sheet. {suggest(name, names)}"
            )
        return name, []
    shown = (
        book.get_sheet_by_name(one.name)
        for one in sheets
        if one.visible == SheetVisibleEnum.Visible
    )
    sizes = {sheet.name: (sheet.height, sheet.width) for sheet in shown if sheet.height}
    if not sizes:
        raise InvalidTable("The workbook is empty.")
    tables = [own for own, (height, width) in sizes.items() if height > 1 and width > 1] or [*sizes]
    if len(tables) > 1:
        raise InvalidTable(
            f"The workbook has tables in {quote_all(tables)}. Choose one with `?sheet=`."
        )
    others = [own for own in sizes if own != tables[0]]
    return tables[0], [
        f"The sheet {quote(tables[0])} was read, and not {quote_all(others)}."
    ] * bool(others)


def _spell_cell(cell: object) -> str:
    if isinstance(cell, date | time):
        return cell.isoformat()
    if isinstance(cell, float) and repr(cell)[-4:-3] == ".":
        # A fourth decimal keeps the point of a true number from being taken for thousands.
        return f"{cell}0"
    return spell(cell.total_seconds() if isinstance(cell, timedelta) else cell)
