"""Makes a source map of OpenStreetMap's objects."""

from collections.abc import Hashable
from itertools import pairwise

import shapely
from shapely import Geometry

from tomd.clients.errors import TomdError
from tomd.export.maps import tags as meaning
from tomd.export.maps.extract import Extract, Relation, Way
from tomd.export.maps.report import Report
from tomd.export.maps.source_map import OSM_CREDIT, MapFeature, SourceMap
from tomd.export.maps.tags import Tags

_CUT_OFF = "areas whose outline is cut off or not closed"


def from_extract(extract: Extract, report: Report | None = None) -> SourceMap:
    if extract.ways and not extract.positions:
        raise TomdError("the map has ways but none of their nodes; end the Overpass query with `out geom;`")
    return _Reader(extract, report or Report()).read()


class _Reader:
    """Sorts an extract's objects into paths, terrain and features."""

    def __init__(self, extract: Extract, report: Report) -> None:
        self._extract, self._positions = extract, extract.positions
        self._map = SourceMap(credit=OSM_CREDIT, report=report)
        self._report, self._terrain = self._map.report, self._map.terrain
        self._clipped = 0
        # A node that came without its id is the one that another way has at the same position.
        anonymous = {node for node in extract.positions if isinstance(node, tuple)}
        self._ids = {at: node for node, at in extract.positions.items() if at in anonymous and isinstance(node, int)}

    def read(self) -> SourceMap:
        extract = self._extract
        self._report.note(
            f"read {len(extract.positions)} points, {len(extract.ways)} ways and {len(extract.relations)} relations"
        )
        for tags in extract.deleted:
            self._report.leave_out("objects that are marked as deleted", meaning.name_of(tags))
        for osm_id, (position, tags) in sorted(extract.points.items(), key=lambda pair: int(pair[0][1:])):
            self._add_point(osm_id, position, tags)
        for number, way in sorted(extract.ways.items()):
            if way.tags:
                self._add_way(f"w{number}", way)
        for number, relation in sorted(extract.relations.items()):
            if relation.tags.get("type") in ("multipolygon", "building"):
                self._add_relation(f"r{number}", relation)
        if self._clipped:
            self._report.note(f"{self._clipped} ways run off the extract; the parts inside it were kept")
        return self._map

    def _add_point(self, osm_id: str, position: tuple[float, float], tags: Tags) -> None:
        if meaning.is_gate(tags):
            self._terrain.gates.append(shapely.Point(position))
        if meaning.is_entrance(tags):
            self._map.entrances.append(position)
        elif self._is_place(tags):
            self._add_feature(osm_id, shapely.Point(position), tags)

    def _add_way(self, osm_id: str, way: Way) -> None:
        nodes, tags = way
        if meaning.is_path(tags):
            self._add_path(nodes, tags)
        elif "highway" in tags:
            self._report.leave_out("roads and paths that cannot be walked", meaning.name_of(tags))
        if meaning.is_barrier(tags):
            self._terrain.barriers.append(self._line(nodes))
        if "highway" in tags and not (meaning.is_square(tags) or meaning.is_lawn(tags) or meaning.is_building(tags)):
            return
        points = [self._positions[node] for node in nodes if node in self._positions]
        if len(set(points)) > max(2, len(nodes) / 2) and nodes[0] == nodes[-1]:
            self._add_area(osm_id, shapely.make_valid(shapely.Polygon(points), method="structure"), tags)
        elif self._is_place(tags):
            self._report.leave_out(_CUT_OFF, meaning.name_of(tags))

    def _add_relation(self, osm_id: str, relation: Relation) -> None:
        members, tags = relation
        roles = ("outline",) if tags["type"] == "building" else ("", "outer", "inner")
        rings = [(self._member(way), role) for way, role in members if role in roles]
        if tags["type"] == "building":
            tags = {"building": "yes", **tags}
        if meaning.is_path(tags):
            for nodes, _ in rings:
                self._add_path(nodes, tags)
        lines = [self._line(nodes) for nodes, _ in rings]
        if meaning.is_barrier(tags):
            self._terrain.barriers += lines
        # Without its outer ring, a relation's holes would be taken for the area.
        if shapely.build_area(shapely.union_all([line for line, (_, role) in zip(lines, rings) if role != "inner"])):
            self._add_area(osm_id, shapely.build_area(shapely.union_all(lines)), tags)
            return
        if meaning.is_obstacle(tags):  # a lake that runs off the extract still has a shore
            self._terrain.barriers += lines
        if self._is_place(tags) or meaning.is_square(tags) or meaning.is_lawn(tags):
            self._report.leave_out(_CUT_OFF, meaning.name_of(tags))

    def _member(self, way: int | list[Hashable]) -> list[Hashable]:
        if isinstance(way, list):
            return way
        return self._extract.ways[way].nodes if way in self._extract.ways else []

    def _add_path(self, nodes: list[Hashable], tags: Tags) -> None:
        paths, positions = self._map.paths, self._positions
        edge = {"tunnel": tags.get("tunnel") == "yes", "off_ground": meaning.is_off_ground(tags)}
        nodes = [self._ids.get(node, node) if isinstance(node, tuple) else node for node in nodes]
        self._clipped += not all(node in positions for node in nodes)
        for pair in self._segments(nodes):
            vertices = [str(node) if isinstance(node, int) else node for node in pair]
            for vertex, (lon, lat) in zip(vertices, map(positions.__getitem__, pair)):
                paths.add_node(vertex, lat=lat, lon=lon)
            paths.add_edge(*vertices, **edge)

    def _add_area(self, osm_id: str, shape: Geometry, tags: Tags) -> None:
        terrain = self._terrain
        if meaning.is_building(tags):
            if meaning.has_walls(tags):
                terrain.buildings.append(shape)
            if not meaning.name_of(tags):
                self._map.no_places.append(("", "buildings with no name"))
        elif meaning.is_square(tags):
            (terrain.decks if meaning.is_off_ground(tags) else terrain.squares).append(shape)
        elif meaning.is_obstacle(tags):
            terrain.obstacles.append(shape)
        elif meaning.is_lawn(tags):
            terrain.lawns.append(shape)
        if self._is_place(tags):
            self._add_feature(osm_id, shape, tags)

    def _is_place(self, tags: Tags) -> bool:
        """Whether the tags are those of a place. Anything else that has a name is noted, with the reason."""
        if (name := meaning.name_of(tags)) and (reason := meaning.why_no_place(tags)):
            self._map.no_places.append((name, reason))
            return False
        return bool(name)

    def _add_feature(self, osm_id: str, shape: Geometry, tags: Tags) -> None:
        name, aliases, kind = meaning.name_of(tags), meaning.aliases_of(tags), meaning.kind_of(tags)
        is_building = meaning.is_building(tags) and not meaning.is_underground(tags)  # others may stand on top of it
        self._map.features.append(MapFeature(osm_id, name, shape, is_building, aliases, kind=kind))

    def _segments(self, nodes: list[Hashable]) -> list[tuple[Hashable, Hashable]]:
        """The pairs of neighbouring nodes that the extract has both of."""
        return [(a, b) for a, b in pairwise(nodes) if a != b and a in self._positions and b in self._positions]

    def _line(self, nodes: list[Hashable]) -> Geometry:
        segments = [(self._positions[a], self._positions[b]) for a, b in self._segments(nodes)]
        return shapely.line_merge(shapely.multilinestrings(segments)) if segments else shapely.LineString()
