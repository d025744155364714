"""Reads the maps that people write by hand: a floor plan's nodes and edges, and a list of places."""

from pathlib import Path

import numpy as np
from shapely import Point

from tomd.export.maps.survey import Feature, Survey
from tomd.inference.errors import TomdError
from tomd.inference.site import Projection
from tomd.inference.tables import COORDINATES, coordinates, number, open_table

_NODES = {"id": ("node", "node id"), **COORDINATES, "x": (), "y": (), "name": ("place", "label")}
_EDGES = {"from": ("source", "u"), "to": ("target", "v"), "length": ("metres", "meters", "distance")}
_PLACES = {"id": ("place id",), "name": ("place",), **COORDINATES, "node": ("node id",)}


def read_floor_plan(nodes: Path, edges: Path, origin: tuple[float, float]) -> Survey:
    """Nodes have `lat` and `lon`, or `x` and `y` in metres east and north of `origin`. A named node is a place."""
    survey, projection = Survey(), Projection(np.array([origin]))
    with open_table(nodes, _NODES, ["id"]) as table:
        if not ({"lat", "lon"} <= table.columns or {"x", "y"} <= table.columns):
            raise TomdError(f"{nodes} needs the columns lat and lon, or x and y")
        for node, lat, lon, x, y, name in table:
            if not node or node in survey.paths:
                raise ValueError(f"node {node!r} needs an id of its own")
            if "lat" in table.columns:
                north, east = coordinates(lat, lon)
            else:
                north, east = projection.to_degrees(np.array([number(y, "y"), number(x, "x")]))
            survey.paths.add_node(node, lat=north, lon=east, junction=True)
            if name:
                survey.features.append(Feature(node, name, Point(east, north), node=node))
    with open_table(edges, _EDGES, ["from", "to"]) as table:
        for a, b, length in table:
            if unknown := [node for node in (a, b) if node not in survey.paths]:
                raise ValueError(f"node {unknown[0]!r} is not in {nodes.name}")
            if length and number(length, "length") < 0:
                raise ValueError(f"length {length} is negative")
            if a != b:
                survey.paths.add_edge(a, b, **({"metres": number(length, "length")} if length else {}))
    return survey


def read_places(path: Path, survey: Survey) -> list[Feature]:
    places: dict[str, Feature] = {}
    with open_table(path, _PLACES, []) as table:
        if not (table.columns & {"id", "name"} and ("node" in table.columns or {"lat", "lon"} <= table.columns)):
            raise TomdError(f"{path} needs the columns id, name, lat and lon")
        for place, name, lat, lon, node in table:
            place, name = place or name, name or place
            if not place or place in places:
                raise ValueError(f"place {place!r} needs an id of its own")
            if node and node not in survey.paths:
                raise ValueError(f"node {node!r} is not on the map's paths")
            vertex = survey.paths.nodes[node] if node and not (lat or lon) else None
            north, east = (vertex["lat"], vertex["lon"]) if vertex else coordinates(lat, lon)
            places[place] = Feature(place, name, Point(east, north), node=node or None)
    return list(places.values())
