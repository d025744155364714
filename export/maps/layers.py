"""Reads the features of whatever a GIS program writes, through GDAL, in longitude and latitude."""

import json
import math
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import msgspec
import numpy as np
import shapely
from shapely import Geometry

from tomd.clients.errors import TomdError
from tomd.export.maps.report import Report
from tomd.inference.files.archives import MAX_BYTES, File, files_in

_SUFFIXES = {
    *(".fgb", ".gdb", ".geojson", ".geojsonl", ".geojsons", ".gml", ".gpkg", ".gpx", ".kml", ".mif"),
    *(".shp", ".shz", ".sqlite", ".tab", ".topojson"),
}
_GML = {"WRITE_GFS": "NO", "DOWNLOAD_SCHEMA": "NO"}  # or GDAL writes beside the file, and fetches what it names
_GPX_REPEATS = ("route_points", "track_points")  # layers that list the lines of other layers point by point


class Feature(NamedTuple):
    """One row of a layer. Its fields are text, and those that are empty are left out."""

    fields: dict[str, str]
    shape: Geometry | None
    where: str  # for an error to point to


def is_layer_file(path: Path) -> bool:
    """An archive is taken to hold GIS files. A `.json` file may be GeoJSON, or else a list of rows."""
    if (file := File(path)).suffix == ".json" and path.is_file():
        with file.open() as stream:
            return b'"Feature' in (head := stream.read(100_000)) or b'"features"' in head
    return file.suffix in _SUFFIXES or file.is_archive


def read_features(path: Path, report: Report) -> list[Feature]:
    """The features of all the file's layers. Plain tables count only in a file that has nothing else."""
    from pyogrio import list_layers  # it takes a third of a second to import

    path.stat()  # a missing file is reported as any other is
    with TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):  # on what GDAL has put right
        try:
            data_sets = _data_sets(path, Path(folder))
            layers = [(each, name, kind) for each in data_sets for name, kind in list_layers(each)]
            layers = [layer for layer in layers if layer[2] and layer[1] not in _GPX_REPEATS] or layers
            return [
                feature
                for data_set, name, _ in layers
                for feature in _layer(data_set, name, f"{path}, layer {name!r}" if layers[1:] else str(path), report)
            ]
        except (RuntimeError, ValueError) as error:
            cause = re.sub(rf"{re.escape(folder)}/\d+/[^/]*/|; It might help.*", "", str(error))
            raise TomdError(f"{path} cannot be read: {cause}") from error


def to_degrees(shapes: Any, crs: str) -> Any:
    """A shape, or an array of them, from the coordinate system `crs` into longitude and latitude."""
    from pyproj import Transformer

    transformer = Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    return shapely.transform(shapes, lambda xy: np.column_stack(transformer.transform(*xy.T)))


def _data_sets(path: Path, folder: Path) -> list[Path]:
    """What GDAL is to open: the path itself, or copies in the folder of what had to be unpacked or tidied first."""
    if path.suffix.lower() in _SUFFIXES - _TIDIED.keys():
        return [path.absolute()]
    parents, copies, size = dict[Path, int](), list[Path](), 0
    for file in files_in(path):
        content, parent = file.read(), file.path.parent
        if (size := size + len(content)) > MAX_BYTES:
            raise ValueError(f"it holds more than {MAX_BYTES / 2**30:g} GiB")
        copy = folder / str(parents.setdefault(parent, len(parents))) / (parent.name or "_") / (file.stem + file.suffix)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
        if is_layer_file(copy) and file.suffix in _TIDIED:
            copy.write_bytes(_TIDIED[file.suffix](bytes(content)))
        copies.append(copy.parent if parent.suffix.lower() == ".gdb" else copy)
    if not (data_sets := sorted(filter(is_layer_file, set(copies)))):
        raise ValueError("it holds no GIS file")
    return data_sets


def _layer(data_set: Path, layer: str, called: str, report: Report) -> Iterator[Feature]:
    from pyogrio.raw import read

    options = {"force_2d": True, "return_fids": True} | (_GML if data_set.suffix.lower() == ".gml" else {})
    about, rows, wkb, columns = read(data_set, layer, datetime_as_string=True, **options)
    shapes = [None] * len(rows) if wkb is None else shapely.from_wkb(wkb, on_invalid="fix")
    if about["crs"] not in (None, "EPSG:4326", "EPSG:4979") and "Undefined" not in about["crs"]:
        shapes = to_degrees(shapes, about["crs"])
        report.note(f"reprojected {called} from {about['crs'][:40]}")
    for n, shape in enumerate(shapes):
        fields = {name: text for name, column in zip(about["fields"], columns) if (text := _text(column[n]))}
        where = f"{called}, item {n + 1}"
        if shape and not (np.abs(shape.bounds) <= 180).all():
            raise TomdError(f"{where}: its coordinates are not degrees; save the file with its coordinate system")
        yield Feature(fields, shape or None, where)


def _geojson(content: bytes) -> bytes:
    """The file with each feature's id among its properties, since GDAL takes an id that is a number for the row's."""
    body = json.loads(content)  # which takes the NaN that Python writes for a missing value
    collection = body if isinstance(body, dict) and "features" in body else {"features": body}
    if "href" in str(collection.get("crs")) or "url" in str(collection.get("crs")):  # GDAL would fetch it
        raise ValueError("its coordinate system is a link; name the system, such as EPSG:3067")
    listed = collection["features"]
    features = msgspec.convert([listed] if isinstance(listed, dict) else listed, list[dict[str, Any]])
    for feature in features:
        properties = {"id": feature.pop("id", None)} | msgspec.convert(feature.get("properties") or {}, dict)
        feature |= {"type": "Feature", "properties": {key: _text(value) for key, value in properties.items()}}
    return msgspec.json.encode({"type": "FeatureCollection"} | collection | {"features": features})


def _text(value: object) -> str:
    """A column of whole numbers is read as floats if it has gaps."""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(float(value)).removesuffix(".0")
    return "" if value is None else str(value).strip()


_TIDIED: dict[str, Callable[[bytes], bytes]] = {
    ".geojson": _geojson,
    ".json": _geojson,
    ".gpx": bytes.lstrip,
    ".kml": bytes.lstrip,
}
