"""Reads rows from files as people save them: CSV from any spreadsheet, JSON Lines, GeoJSON, GPX and rosbags.

Every format gives the same rows, so what a row means is written once, by its reader.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, TextIO
from unicodedata import normalize
from xml.etree import ElementTree

import msgspec

from tomd.clients.errors import TomdError

Columns = Mapping[str, Sequence[str]]  # each with the other names that it goes by
COORDINATES = {"lat": ("latitude",), "lon": ("lng", "long", "longitude")}
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json", ".geojson")
BAG_SUFFIXES = (".mcap", ".db3", ".bag")

_HEADER_WITHIN = 20  # lines


class Table:
    """The rows of one file, with its headings mapped to known columns.

    `where` names the row being read, so that an error can point to it.
    """

    def __init__(self, path: Path, columns: Columns, required: Sequence[str]) -> None:
        self.path, self.where = path, ""
        self._columns, self._required = columns, required
        self._name = column_namer(columns)

    def __iter__(self) -> Iterator[list[str]]:
        """Stripped cells in the order of the columns, with "" for one that is missing."""
        if self.path.suffix.lower() in (*JSON_SUFFIXES, ".gpx") or is_bag(self.path):
            rows: Iterable[list[str]] = ([_cell(each.get(name)) for name in self._columns] for each in self.records())
        else:
            rows = self._csv()
        return (row for cells in rows if any(row := [normalize("NFC", cell.strip()) for cell in cells]))

    def records(self) -> Iterator[dict[str, Any]]:
        """The rows of any file but a CSV, each as a map from column names to the values as the file has them."""
        read = self._bag if is_bag(self.path) else self._gpx if self.path.suffix.lower() == ".gpx" else self._json
        for record in read():
            if not isinstance(record, dict):
                raise ValueError("expected a JSON object")
            # A column's own name wins over its other names.
            named = {self._name(key): value for key, value in record.items()}
            yield named | {key: value for key, value in record.items() if key in self._columns}

    def header(self) -> set[str]:
        """The known columns that a CSV file has."""
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            return set(self._find_header(file)[2]) - {""}

    def _csv(self) -> Iterator[list[str]]:
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            skipped, separator, header = self._find_header(file)
            width, picks = len(header), [header.index(name) if name in header else -1 for name in self._columns]
            file.seek(0)
            reader = csv.reader(file, delimiter=separator, skipinitialspace=separator != "\t")
            for cells in reader:
                if reader.line_num <= skipped:
                    continue
                self.where = f"line {reader.line_num}"
                if "".join(cells[width:]).strip():
                    raise ValueError(f"{len(cells)} cells under {width} columns; quote any that holds the separator")
                cells += [""] * (width + 1 - len(cells))
                yield [cells[pick] for pick in picks]

    def _find_header(self, file: TextIO) -> tuple[int, str, list[str]]:
        """The line and separator that show the most known columns."""
        candidates = [
            (number, separator, [self._name(cell) for cell in next(csv.reader([line], delimiter=separator), [])])
            for number, line in enumerate(islice(file, _HEADER_WITHIN), 1)
            for separator in ",;\t|"
        ]
        number, separator, header = max(candidates, key=lambda each: len(set(each[2]) - {""}), default=(0, ",", []))
        for need in self._required:
            if not any(set(option.split(" and ")) <= set(header) for option in need.split(", or ")):
                raise ValueError(f"it needs the column {need}; its columns may be {', '.join(self._columns)}")
        if twice := [name for name in self._columns if header.count(name) > 1]:
            raise ValueError(f"two columns both mean {twice[0]}; rename one")
        return number, separator, header

    def _json(self) -> Iterator[Any]:
        with self.path.open(encoding="utf-8-sig") as file:
            whole = self.path.suffix.lower().endswith("json") and self.path.suffix.lower() != ".ndjson"
            for number, text in enumerate([file.read()] if whole else file, 1):
                self.where = "" if whole else f"line {number}"
                body = msgspec.json.decode(text) if text.strip() else []
                items = body.get("features", [body]) if isinstance(body, dict) else body
                for index, item in enumerate(msgspec.convert(items, list), 1):
                    self.where = f"item {index}" if whole else self.where
                    yield _flat(item) if isinstance(item, dict) and item.get("type") == "Feature" else item

    def _gpx(self) -> Iterator[dict[str, Any]]:
        """Waypoints are places, and the points of tracks are fixes."""
        kind = "trkpt" if "time" in self._columns else "wpt"
        with self.path.open("rb") as file:
            points = (element for _, element in ElementTree.iterparse(file) if _tag(element) == kind)
            for number, point in enumerate(points, 1):
                self.where = f"point {number}"
                record = {_tag(child): (child.text or "").strip() for child in point} | point.attrib
                if re.fullmatch(r"[\d-]+T[\d:.]+", record.get("time", "")):
                    record["time"] += "Z"  # GPX times are in UTC, whether or not they say so
                yield record
                point.clear()

    def _bag(self) -> Iterator[dict[str, Any]]:
        if not find_spec("rosbags"):
            raise ValueError("reading a rosbag needs the rosbags package: pip install rosbags")
        from tomd.inference.files.rosbag import read_bag

        self.path.stat()  # a missing bag is reported as any missing file is
        return read_bag(self.path)


def is_bag(path: Path) -> bool:
    """Whether the path is a rosbag: the folder that ROS 2 records, one of the files in it, or a ROS 1 bag."""
    return path.suffix in BAG_SUFFIXES or (path / "metadata.yaml").is_file()


@contextmanager
def open_table(path: Path, columns: Columns, required: Sequence[str] = ()) -> Iterator[Table]:
    """A ValueError raised while the table is open is reported with the file and the row being read.

    What a CSV file's header is `required` to have is written as in "node, or lat and lon".
    """
    table = Table(path, columns, required)
    try:
        yield table
    except (UnicodeDecodeError, csv.Error) as error:
        raise TomdError(f"{path} is not UTF-8 text; save it in UTF-8, and a spreadsheet as CSV") from error
    except (ElementTree.ParseError, RecursionError) as error:
        raise TomdError(f"{path} cannot be read: {error}") from error
    except ValueError as error:
        raise TomdError(f"{path}{table.where and ', '}{table.where}: {error}") from error


def columns_of(path: Path, columns: Columns) -> set[str]:
    """Which of the columns a CSV file has."""
    with open_table(path, columns) as table:
        return table.header()


def column_namer(columns: Columns) -> Callable[[str], str]:
    """Gives the column that a heading means, whatever its case and punctuation, or "" if it means none."""
    names = {_plain(alias): name for name, aliases in columns.items() for alias in (name, *aliases)}
    return lru_cache(maxsize=1_024)(lambda heading: names.get(_plain(heading), ""))


def _plain(heading: str) -> str:
    return re.sub(r"\(.*\)|[\W_]", "", heading).lower()


def _cell(value: object) -> str:
    return value if isinstance(value, str) else "" if value is None else msgspec.json.encode(value).decode()


def _tag(element: ElementTree.Element) -> str:
    return element.tag.rpartition("}")[2]


def _flat(feature: dict[str, Any]) -> dict[str, Any]:
    """A GeoJSON feature as one map."""
    record = {"id": feature["id"]} if "id" in feature else {}
    record |= msgspec.convert(feature.get("properties") or {}, dict)
    match feature.get("geometry"):
        case {"type": "Point", "coordinates": [lon, lat, *_]}:
            return record | {"lat": lat, "lon": lon}
        case geometry:
            return record | {"geometry": geometry}
