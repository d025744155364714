"""Small OpenStreetMap files, drawn in metres north and east."""

import io
import json
import zipfile
from xml.etree.ElementTree import Element, SubElement, tostring

from tests.support import latlon
from tomd.export.maps.build import build_site, read_source
from tomd.inference.site.matching import MapMatcher
from tomd.inference.site.steps import Track


def box(south, west, north, east):
    return [(south, west), (south, east), (north, east), (north, west), (south, west)]


def build(source, places=None):
    site, report = build_site(read_source(str(source)), "test", "UTC", places)
    return MapMatcher(site), "\n".join(report)


def metres_to(matcher, node):
    left = matcher.match(Track.of([matcher.visit(0, str(node))])).left[0]
    return {place.name: metres for place, metres in zip(matcher.site.places, left.tolist())}


def names(matcher):
    return sorted(place.name for place in matcher.site.places)


class Drawing:
    """Elements as Overpass's JSON has them. Ways that pass through one position share its node."""

    def __init__(self, sign=1):
        self.elements, self.nodes, self._sign = [], {}, sign

    def node(self, at, **tags):
        if at not in self.nodes:
            self.nodes[at] = self._add("node", {}, **dict(zip(("lat", "lon"), latlon(*at))))
        self.nodes[at]["tags"] |= tags
        return self.nodes[at]["id"]

    def way(self, points, **tags):
        return self._add("way", tags, nodes=[self.node(at) for at in points])["id"]

    def multipolygon(self, outer, inner=(), **tags):
        rings = {"outer": outer, "inner": inner}
        members = [{"type": "way", "ref": self.way(way), "role": role} for role in rings for way in rings[role]]
        self._add("relation", tags | {"type": "multipolygon"}, members=members)

    def with_geometry(self):
        """As `out geom` gives them: tagged objects alone, each with its own positions."""
        at = {node["id"]: {"lat": node["lat"], "lon": node["lon"]} for node in self.nodes.values()}
        lines = {way["id"]: [at[node] for node in way["nodes"]] for way in self.elements if way["type"] == "way"}
        for each in self.elements:
            if each["tags"] and each["type"] == "relation":
                yield each | {"members": [member | {"geometry": lines[member["ref"]]} for member in each["members"]]}
            elif each["tags"]:
                yield each | ({"geometry": lines[each["id"]]} if each["type"] == "way" else {})

    def build(self, folder, places=None):
        (folder / "map.json").write_bytes(as_json(self.elements))
        return build(folder / "map.json", places)

    def _add(self, kind, tags, **fields):
        self.elements.append({"type": kind, "id": self._sign * (len(self.elements) + 1), "tags": tags, **fields})
        return self.elements[-1]


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, body in files.items():
            archive.writestr(name, body)
    return content.getvalue()


def as_json(elements, **more):
    return json.dumps({"version": 0.6, "elements": list(elements), **more}).encode()


def as_xml(elements, more=""):
    def text(fields):
        return {key: str(value) for key, value in fields.items() if not isinstance(value, dict | list)}

    def fill(item, fields):
        points = [{"ref": node} for node in fields.get("nodes", ())] or [{}] * len(fields.get("geometry", ()))
        for n, point in enumerate(points):
            SubElement(item, "nd", text(point | (fields["geometry"][n] if "geometry" in fields else {})))
        for member in fields.get("members", ()):
            fill(SubElement(item, "member", text(member)), member)
        for key, value in fields.get("tags", {}).items():
            SubElement(item, "tag", k=key, v=value)
        if "center" in fields:
            SubElement(item, "center", text(fields["center"]))
        return item

    items = (fill(Element(each["type"], text(each | {"type": []})), each) for each in elements)
    return b'<?xml version="1.0"?><osm version="0.6">' + b"".join(map(tostring, items)) + f"{more}</osm>".encode()
