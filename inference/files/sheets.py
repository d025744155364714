"""Reads the cells of CSV files and workbooks, line by line, with no regard to what they mean."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from datetime import date, time
from io import BytesIO
from itertools import chain, islice
from pathlib import Path

from tomd.inference.files.archives import File, UnreadableError

WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods")
HEADER_WITHIN = 20  # lines

_NUMERIC = re.compile(r" *-?\d[\d.,:/TZ +-]*")  # a number or a time, as a row has and a line of prose has not

Sheet = tuple[str, Iterator[tuple[int, list[str]]]]  # its name, if it has one, and each row after its line number


def sheets_of(file: File, score: Callable[[list[str]], int]) -> Iterator[Sheet]:
    """A workbook's sheets, or a CSV file as one. Its separator is the one that gives the best `score` as a header."""
    if file.suffix in WORKBOOK_SUFFIXES:
        yield from _workbook(file)
        return
    with file.text() as text:
        top = list(islice(text, HEADER_WITHIN))
        headers = [(next(csv.reader([line], delimiter=mark), []), mark) for line in top for mark in ",;\t|"]
        header, separator = max(headers, key=lambda each: score(each[0]), default=([], ","))
        yield "", _csv(file.path, chain(top, text), separator, score(header)) if score(header) else iter(())


def _csv(path: Path, lines: Iterable[str], separator: str, fewest_cells: int) -> Iterator[tuple[int, list[str]]]:
    """Refuses a quote that is never closed, which makes one cell of all the rows up to the next quote or the end."""

    def holds_rows(cell: str) -> bool:
        rows = [line.split(separator) for line in cell.splitlines()]
        return len(rows) > 1 and any(len(row) >= fewest_cells and any(map(_NUMERIC.fullmatch, row)) for row in rows)

    # A sound file then ends in a row with no cells.
    reader = csv.reader(chain(lines, ["\n"]), delimiter=separator, skipinitialspace=separator != "\t")
    first, following, cells = 1, 1, list[str]()
    try:
        for cells in reader:
            first, following = following, reader.line_num + 1
            if reader.line_num > first and any(map(holds_rows, cells)):
                break
            yield first, cells
    except csv.Error:  # the cell has outgrown the reader's limit
        first, cells = following, [""]
    if cells:
        raise UnreadableError(f"{path}, line {first}: a quote is never closed; close or delete it")


def _workbook(file: File) -> Iterator[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_filelike(BytesIO(file.read())) as book:
            for name in book.sheet_names:
                rows = book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                yield name, enumerate((list(map(_text, row)) for row in rows), 1)
    except CalamineError as error:
        raise UnreadableError(f"{file.path} cannot be read as a workbook: {error}") from error


def _text(value: object) -> str:
    """A workbook holds every number as a float, even an id."""
    if isinstance(value, date | time):
        return value.isoformat()
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
