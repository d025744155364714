"""Reads the features of whatever a GIS program writes, through GDAL, in longitude and latitude."""

import json
import math
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import shapely
from shapely import Geometry

from tomd.clients.errors import TomdError
from tomd.export.maps.report import Report

_SUFFIXES = {
    *(".fgb", ".gdb", ".geojson", ".geojsonl", ".geojsons", ".gml", ".gpkg", ".gpx", ".kml", ".kmz", ".mif"),
    *(".shp", ".shz", ".sqlite", ".tab", ".topojson", ".zip"),
}
_GML = {"WRITE_GFS": "NO", "DOWNLOAD_SCHEMA": "NO"}  # or GDAL writes beside the file, and fetches what it names
_GPX_REPEATS = ("route_points", "track_points")  # layers that list the lines of other layers point by point


class Feature(NamedTuple):
    """One row of a layer. Its fields are text, and those that are empty are left out."""

    fields: dict[str, str]
    shape: Geometry | None
    where: str  # for an error to point to


def is_layer_file(path: Path) -> bool:
    """A `.json` file may be GeoJSON, or else a list of rows."""
    if path.suffix.lower() == ".json" and path.is_file():
        with path.open("rb") as file:
            return b'"Feature' in (head := file.read(100_000)) or b'"features"' in head
    return path.suffix.lower() in _SUFFIXES


def read_features(path: Path, report: Report) -> list[Feature]:
    """The features of all the file's layers. Plain tables count only in a file that has nothing else."""
    import pyogrio  # it takes a third of a second

    path.stat()  # a missing file is reported as any other is
    try:
        source = _geojson(path) if path.suffix.lower() in (".geojson", ".json") else str(path.absolute())
        with warnings.catch_warnings(action="ignore"):  # GDAL's remarks on what it has put right
            layers = [(name, kind) for name, kind in pyogrio.list_layers(source) if name not in _GPX_REPEATS]
            names = [name for name, kind in layers if kind] or [name for name, _ in layers]
            features = [each for name in names for each in _layer(source, name, path, len(names) > 1, report)]
    except (RuntimeError, ValueError) as error:
        raise TomdError(f"{path} cannot be read: {str(error).partition('; It might help')[0]}") from error
    return features


def to_degrees(shapes: Any, crs: str) -> Any:
    """A shape, or an array of them, from the coordinate system `crs` into longitude and latitude."""
    from pyproj import Transformer

    transformer = Transformer.from_crs(crs, "EPSG:4326", always_xy=True)
    return shapely.transform(shapes, lambda xy: np.column_stack(transformer.transform(*xy.T)))


def _layer(source: str | bytes, layer: str, path: Path, one_of_many: bool, report: Report) -> Iterator[Feature]:
    from pyogrio.raw import read

    options = _GML if path.suffix.lower() == ".gml" else {}
    about, rows, wkb, columns = read(source, layer, force_2d=True, return_fids=True, datetime_as_string=True, **options)
    shapes = [None] * len(rows) if wkb is None else shapely.from_wkb(wkb, on_invalid="fix")
    if about["crs"] not in (None, "EPSG:4326", "EPSG:4979") and "Undefined" not in about["crs"]:
        shapes = to_degrees(shapes, about["crs"])
        report.note(f"reprojected {f'the layer {layer!r}' if one_of_many else path.name} from {about['crs'][:40]}")
    for n, shape in enumerate(shapes):
        fields = {name: text for name, column in zip(about["fields"], columns) if (text := _text(column[n]))}
        where = f"{path}, {f'layer {layer!r}, ' if one_of_many else ''}item {n + 1}"
        if shape and not (np.abs(shape.bounds) <= 180).all():
            raise TomdError(f"{where}: its coordinates are not degrees; save the file with its coordinate system")
        yield Feature(fields, shape or None, where)


def _geojson(path: Path) -> bytes:
    """The file with each feature's id among its properties, since GDAL takes an id that is a number for the row's."""
    body = json.loads(path.read_bytes())  # which takes the NaN that Python writes for a missing value
    collection = body if isinstance(body, dict) and "features" in body else {"features": body}
    if "href" in str(collection.get("crs")) or "url" in str(collection.get("crs")):  # GDAL would fetch it
        raise ValueError("its coordinate system is a link; name the system, such as EPSG:3067")
    listed = collection["features"]
    features = msgspec.convert([listed] if isinstance(listed, dict) else listed, list[dict[str, Any]])
    for feature in features:
        properties = {"id": feature.pop("id", None)} | msgspec.convert(feature.get("properties") or {}, dict)
        feature |= {"type": "Feature", "properties": {key: _text(value) for key, value in properties.items()}}
    return msgspec.json.encode({"type": "FeatureCollection"} | collection | {"name": "features", "features": features})


def _text(value: object) -> str:
    """A column of whole numbers is read as floats if it has gaps."""
    if isinstance(value, float):
        return "" if math.isnan(value) else str(float(value)).removesuffix(".0")
    return "" if value is None else str(value).strip()
