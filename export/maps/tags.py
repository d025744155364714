"""What OpenStreetMap's tags mean to a walker: which ways are paths, what may be crossed, and what is a place."""

from collections.abc import Mapping

from tomd.export.maps.source_map import Kind

Tags = Mapping[str, str]


def _values(**keys: str) -> dict[str, frozenset[str]]:
    return {key: frozenset(values.split()) for key, values in keys.items()}


_NO_WALKING = _values(
    highway="abandoned bus_guideway busway construction motorway motorway_link no planned proposed raceway razed"
)
_FOR_PEOPLE = _values(highway="corridor cycleway elevator footway path pedestrian steps")
_SQUARES = _values(place="square", amenity="marketplace", **{"area:highway": "footway pedestrian"})
_LAWNS = _values(
    landuse="grass meadow recreation_ground village_green", leisure="common park", natural="beach grassland sand"
)
_OBSTACLES = _values(
    landuse="basin construction flowerbed forest railway reservoir",
    leisure="swimming_pool",
    natural="scrub shrubbery water wetland wood",
    amenity="fountain",
    waterway="riverbank",
)
_BARRIERS = _values(
    barrier="city_wall ditch fence guard_rail handrail hedge retaining_wall wall",
    highway="motorway motorway_link",
    natural="cliff coastline",
    railway="light_rail narrow_gauge rail subway",
    waterway="canal ditch drain river stream",
)
_GATES = _values(barrier="cycle_barrier entrance gate kissing_gate lift_gate stile swing_gate turnstile")

_STATIONS = _values(
    railway="halt station", public_transport="station", amenity="bus_station ferry_terminal", building="train_station"
)
_GROUNDS = _values(amenity="college hospital university")
_VENUES = _values(
    leisure="dance fitness_centre garden ice_rink marina nature_reserve park pitch playground sports_centre "
    "sports_hall stadium swimming_pool track water_park",
    tourism="aquarium gallery guest_house hostel hotel motel museum theme_park zoo",
    shop="bakery books convenience department_store mall supermarket",
    landuse="cemetery grass recreation_ground village_green",
    natural="beach",
    place="square",
)
_STOPS = _values(highway="bus_stop", railway="platform stop tram_stop", public_transport="platform stop_position")
_FURNITURE = _values(
    amenity="artwork atm bbq bench bicycle_parking bicycle_rental bicycle_repair_station car_sharing "
    "charging_station clock compressed_air drinking_water fountain grit_bin loading_dock motorcycle_parking "
    "parcel_locker parking_entrance parking_space photo_booth post_box public_bookcase recycling shelter shower "
    "smoking_area taxi telephone ticket_validator toilets vending_machine waste_basket waste_disposal"
)
_UNVISITED = _values(
    building="bridge carport construction container garages roof ruins service shed transformer_tower",
    power="generator substation",
)
_ROOMS = _values(indoor="area corridor level room wall")

# An object that has none of these keys means nothing to tomd, so a download need not ask for it.
PATH_KEYS = ("highway", "area:highway")
OTHER_KEYS = tuple(
    sorted(
        {"building:levels", "building:part", "entrance"}.union(_LAWNS, _OBSTACLES, _BARRIERS, _STATIONS, _VENUES)
        - set(PATH_KEYS)
    )
)


def is_path(tags: Tags) -> bool:
    """Private paths count, since on a campus most are, and so do cycleways. Roads under the ground do not: nobody walks
    there, and they would draw in the fixes of people above."""
    if "highway" not in tags or _among(tags, _NO_WALKING):
        return False
    if tags.get("tunnel") == "yes" and "-" in tags.get("layer", "") and not _among(tags, _FOR_PEOPLE):
        return tags.get("foot") in ("yes", "designated")
    return tags["highway"] == "cycleway" or not _is_closed(tags)


def is_off_ground(tags: Tags) -> bool:
    """Whether a path or a square is on a bridge, in a tunnel, indoors or on another layer."""
    return _is_over_or_under(tags) or _has(tags, "indoor") or tags.get("layer", "0") != "0"


def is_square(tags: Tags) -> bool:
    """Whether an outline is a paved area for walking. A closed path without `area=yes` is only a loop."""
    is_filled = tags.get("area") == "yes" or tags.get("type") == "multipolygon"
    return (is_filled and is_path(tags)) or (_among(tags, _SQUARES) and not is_building(tags) and not _is_closed(tags))


def is_lawn(tags: Tags) -> bool:
    """Whether an outline is other open ground that people cut across."""
    is_open = _among(tags, _LAWNS) or _is_open_car_park(tags)
    return is_open and not (_is_closed(tags) or _is_over_or_under(tags) or is_building(tags))


def is_obstacle(tags: Tags) -> bool:
    """Whether an outline, other than a building's, cannot be crossed even where it lies in a lawn."""
    is_off_limits = _is_closed(tags) and not tags.keys().isdisjoint(("landuse", "leisure", "natural"))
    return (_among(tags, _OBSTACLES) or is_off_limits) and not _is_over_or_under(tags)


def is_barrier(tags: Tags) -> bool:
    return _among(tags, _BARRIERS) and not _is_over_or_under(tags)


def is_gate(tags: Tags) -> bool:
    return _among(tags, _GATES) and not _is_closed(tags)


def is_entrance(tags: Tags) -> bool:
    return tags.get("entrance", "no") not in ("emergency", "exit", "no")


def is_building(tags: Tags) -> bool:
    """Mappers sometimes tag each room as a building, and leave the whole with only its `building:levels`."""
    if _among(tags, _ROOMS):
        return False
    return _has(tags, "building") if "building" in tags else "building:levels" in tags and "building:part" not in tags


def has_walls(tags: Tags) -> bool:
    """Whether a building stands in a walker's way."""
    is_overhead = tags.get("building") in ("bridge", "carport", "roof") or tags.get("building:min_level", "0") != "0"
    return not (is_overhead or _is_over_or_under(tags) or is_underground(tags))


def is_underground(tags: Tags) -> bool:
    return "underground" in (tags.get("location"), tags.get("parking")) or "-" in tags.get("layer", "")


def name_of(tags: Tags) -> str:
    return " ".join((tags.get("name") or tags.get("name:en") or "").split())


def aliases_of(tags: Tags) -> frozenset[str]:
    return frozenset(tags[key] for key in ("name:en", "alt_name", "official_name", "wikidata") if key in tags)


def kind_of(tags: Tags) -> Kind:
    if _among(tags, _STATIONS):
        return Kind.STATION
    if is_building(tags) or _has(tags, "building:part"):
        return Kind.OTHER if _is_venue(tags) else Kind.STRUCTURE
    return Kind.GROUNDS if _among(tags, _GROUNDS) else Kind.CAR_PARK if _is_open_car_park(tags) else Kind.OTHER


def why_no_place(tags: Tags) -> str:
    """The things among which a named object is left out, in the plural, or "" if people would list it as a place."""
    if _among(tags, _STATIONS) or _is_venue(tags):
        return ""
    if _among(tags, _ROOMS) or "room" in tags:
        return "rooms and corridors"
    if _among(tags, _STOPS):
        return "bus stops, tram stops and platforms"
    if _among(tags, _UNVISITED):
        return "sheds, roofs and other structures that nobody visits"
    if is_building(tags) or _has(tags, "building:part") or (is_square(tags) and not is_off_ground(tags)):
        return ""
    if "amenity" in tags:
        return "pieces of street furniture"
    if not tags.keys().isdisjoint(("craft", "healthcare", "office", "shop")):
        return "small shops and offices"
    return "other named things that are no destination"


def _among(tags: Tags, values: Mapping[str, frozenset[str]]) -> bool:
    return any(tags.get(key) in wanted for key, wanted in values.items())


def _has(tags: Tags, key: str) -> bool:
    return tags.get(key, "no") != "no"


def _is_venue(tags: Tags) -> bool:
    return _among(tags, _VENUES) or ("amenity" in tags and not _among(tags, _FURNITURE))


def _is_closed(tags: Tags) -> bool:
    return tags.get("foot", tags.get("access")) == "no"


def _is_over_or_under(tags: Tags) -> bool:
    is_in_tunnel = _has(tags, "tunnel") and tags["tunnel"] != "building_passage"
    return is_in_tunnel or _has(tags, "bridge") or tags.get("location") in ("roof", "rooftop", "underground")


def _is_open_car_park(tags: Tags) -> bool:
    return tags.get("amenity") == "parking" and tags.get("parking") not in ("multi-storey", "rooftop", "underground")
