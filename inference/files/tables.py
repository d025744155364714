"""Reads rows from files as people save them: CSV from any spreadsheet, workbooks, JSON Lines, GeoJSON and rosbags.

Every format gives the same rows, so what a row means is written once, by its reader.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from itertools import chain, islice
from pathlib import Path
from typing import Any
from unicodedata import normalize

import msgspec

from tomd.clients.errors import TomdError
from tomd.inference.files.archives import File, UnreadableError, is_bag
from tomd.inference.files.documents import JSON_SUFFIXES, flat_feature, values_in
from tomd.inference.files.points import NO_POSITION, Item
from tomd.inference.files.reading import LeftOut
from tomd.inference.files.sheets import HEADER_WITHIN, sheets_of
from tomd.inference.files.times import ZONE_IN_HEADING

Columns = Mapping[str, Sequence[str]]  # each with the other names that it goes by
COORDINATES = {"lat": ("latitude",), "lon": ("lng", "long", "longitude")}


class WrongTableError(TomdError):
    """A file is sound, but is not a table with the columns that were asked for."""


class Table:
    """The rows of one file, with its headings mapped to known columns.

    A column's `fallbacks` are headings that count, in their order, only if the file has none of its other names.
    While a row is being read, `where` names it so that an error can point to it, and `headings` are its columns' own.
    """

    def __init__(self, file: File, columns: Columns, required: Sequence[str], fallbacks: Columns) -> None:
        self.file, self.where, self.headings, self.left_out = file, "", dict[str, str](), LeftOut()
        self.array = ""  # the name of the JSON array that holds the row
        self._columns, self._required = columns, required
        self._name = column_namer({name: (*columns[name], *fallbacks.get(name, ())) for name in columns})
        self._ranks = {_plain(each): rank for own in fallbacks.values() for rank, each in enumerate(own, 1)}
        self._headings_among = lru_cache(maxsize=256)(self._choose)

    def __iter__(self) -> Iterator[list[str]]:
        """Stripped cells in the order of the columns, with "" for one that is missing."""
        has_records = self.file.suffix in JSON_SUFFIXES or is_bag(self.file.path)
        return self.rows(self._records()) if has_records else self._tidied(self._sheets())

    def rows(self, items: Iterable[Item]) -> Iterator[list[str]]:
        """The same, of the items that the reader of some format finds in the file."""
        return self._tidied(self._picked(items))

    def records(self) -> Iterator[dict[str, Any]]:
        """The rows of a JSON file, each as a map from column names to the values as the file has them."""
        for record in self._records():
            self.headings = self._headings_among(tuple(record))
            yield {name: record[heading] for name, heading in self.headings.items()}

    def header(self) -> set[str]:
        """The known columns that a CSV file or a workbook has."""
        tops = (cells for _, rows in sheets_of(self.file, self._score) for _, cells in islice(rows, HEADER_WITHIN))
        return set(self._choose(max(tops, key=self._score, default=[])))

    def lines(self) -> Iterator[str]:
        """The lines of a text file that are not blank."""
        with self.file.text() as text:
            for number, line in enumerate(text, 1):
                self.where = f"line {number}"
                if not line.isspace():
                    yield line

    def objects(self, arrays: Set[str] = frozenset({"features"})) -> Iterator[dict[str, Any]]:
        """The objects of a JSON file, which may be in any of the named `arrays`."""
        for found in values_in(self.file, arrays):
            self.where, self.array, value = found
            if not isinstance(value, dict):
                raise WrongTableError(self.locate("expected a JSON object"))
            yield value

    def locate(self, problem: object) -> str:
        return f"{self.file.path}{self.where and ', '}{self.where}: {problem}"

    def _records(self) -> Iterator[dict[str, Any]]:
        if not is_bag(self.file.path):
            return map(flat_feature, self.objects())
        if not find_spec("rosbags"):
            raise ValueError("reading a rosbag needs the rosbags package: pip install rosbags")
        from tomd.inference.files.rosbag import read_bag

        self.file.path.stat()  # a missing bag is reported as any missing file is
        return read_bag(self.file.path)

    def _picked(self, items: Iterable[Item]) -> Iterator[list[str]]:
        is_counted = self.file.suffix in (".gpx", ".tcx", ".kml", ".fit")  # these have no lines to point to
        for number, item in enumerate(items, 1):
            self.where = f"point {number}" if is_counted else self.where
            if isinstance(item, str):
                self.left_out[item] += 1
            else:
                self.headings = headings = self._headings_among(tuple(item))
                yield [_cell(item[headings[name]]) if name in headings else "" for name in self._columns]

    def _tidied(self, rows: Iterable[list[str]]) -> Iterator[list[str]]:
        for cells in rows:
            if any(row := [cell and normalize("NFC", cell.strip()) for cell in cells]):
                yield row
            else:
                self.left_out[NO_POSITION] += 1

    def _sheets(self) -> Iterator[list[str]]:
        lacks = list[str | None]()
        for name, rows in sheets_of(self.file, self._score):
            top = list(islice(rows, HEADER_WITHIN)) or [(0, [])]
            first = max(range(len(top)), key=lambda row: self._score(top[row][1]))
            found = self._choose(header := top[first][1])
            lacks.append(next((need for need in self._required if not _meets(found, need)), None))
            if lacks[-1] is None:
                titles = [cells for _, cells in top[:first]]
                yield from self._sheet(name and f"sheet {name}, ", titles, header, chain(top[first + 1 :], rows))
        if None not in lacks:
            need = lacks[0] if lacks else "names"
            raise WrongTableError(
                self.locate(f"it needs the column {need}; its columns may be {', '.join(self._columns)}")
            )
        self.left_out["sheets that lack a needed column"] += len(lacks) - lacks.count(None)

    def _sheet(
        self, sheet: str, titles: list[list[str]], header: list[str], rows: Iterable[tuple[int, list[str]]]
    ) -> Iterator[list[str]]:
        if is_traccar := header[12:14] == ["address", "accuracy"] and "fixTime" in header:
            header = header[:14]
        self.headings, self.where, width = self._choose(header), sheet.rstrip(", "), len(header)
        for name, chosen in self.headings.items():
            if [self._rank(each) for each in header if self._name(each) == name].count(self._rank(chosen)) > 1:
                raise ValueError(f"two columns both mean {name}; rename one")
        # Traccar's reports name the device above the header.
        named = [cells[1] for row in titles if len(cells := list(filter(None, row))) == 2 and cells[0] == "Device:"]
        absent = {"agent": width + 1} if named else {}
        picks = [header.index(self.headings[n]) if n in self.headings else absent.get(n, width) for n in self._columns]
        for number, cells in rows:
            self.where = f"{sheet}line {number}"
            if is_traccar:  # it does not quote the commas of an address, or of the attributes that come last
                cells = [*cells[:12], "", *islice(filter(re.compile(r"\d+\.\d+").fullmatch, cells[13:]), 1)]
            if "".join(cells[width:]).strip():
                raise ValueError(f"{len(cells)} cells under {width} columns; quote any that holds the separator")
            if "".join(cells).strip() and cells[1:] != header[1:]:  # files that were joined repeat their header
                cells[width:] = [""] * max(width + 1 - len(cells), 1) + named
                yield [cells[pick] for pick in picks]

    def _choose(self, headings: Sequence[str]) -> dict[str, str]:
        """The heading to read for each column. Of equal ones, a column's own name wins."""
        best_last = sorted(headings, key=lambda each: (self._rank(each), each not in self._columns), reverse=True)
        return {name: heading for heading in best_last if (name := self._name(heading))}

    def _rank(self, heading: str) -> tuple[int, bool]:
        return self._ranks.get(_plain(heading), 0), not ZONE_IN_HEADING.search(heading)

    def _score(self, header: list[str]) -> int:
        return len(set(map(self._name, header)) - {""})


@contextmanager
def open_table(
    source: Path | File, columns: Columns, required: Sequence[str] = (), fallbacks: Columns | None = None
) -> Iterator[Table]:
    """A ValueError raised while the table is open is reported with the file and the row being read.

    What a header is `required` to have is written as in "node, or lat and lon".
    """
    table = Table(source if isinstance(source, File) else File(source), columns, required, fallbacks or {})
    try:
        yield table
    except (UnicodeDecodeError, csv.Error) as error:
        raise UnreadableError(f"{table.file.path} is not UTF-8 text; save it in UTF-8") from error
    except RecursionError as error:
        raise UnreadableError(f"{table.file.path} cannot be read: {error}") from error
    except ValueError as error:
        raise TomdError(table.locate(error)) from error


def column_namer(columns: Columns) -> Callable[[str], str]:
    """Gives the column that a heading means, whatever its case, punctuation, unit and zone, or "" if it means none."""
    names = {_plain(alias): name for name, aliases in columns.items() for alias in (name, *aliases)}
    return lru_cache(maxsize=1_024)(lambda heading: names.get(_plain(heading), ""))


def _meets(columns: Iterable[str], need: str) -> bool:
    return any(set(option.split(" and ")) <= set(columns) for option in need.split(", or "))


@lru_cache(maxsize=1_024)
def _plain(heading: str) -> str:
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", ZONE_IN_HEADING.sub("", heading).strip() or heading).lower()


def _cell(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else msgspec.json.encode(value).decode()
