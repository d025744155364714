"""The kernel that moves agents along the routes that they may take to their goals.

A goal's routes are the agent's newest past routes to it that pass here in this direction, and the shortest way along
the graph. Each is a line, [point, (north, east, metres along)]. After walking d metres of a route of length L,

    position = line(d) + (here - line(0)) · fade · (1 - d / L),      with d at most L

The second term starts the path at the fix, and lets the fix's error fade. The guess for a goal is the weighted
geometric median of its routes' positions, which is the point with the least expected miss. The overall guess is the
same over the routes of all goals, with

    weight(route) = P(goal) · match(route) / Σ match of that goal's routes
    match         = exp(-½ (metres from here / SAME_PATH)²) for a past route, and SHORTEST_MATCH for the shortest way
"""

import math
from typing import NamedTuple

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.kernels import kernel
from tomd.inference.site.matching import MapMatcher

OWN_ROUTES = 3  # for each goal
SAME_PATH, NEAR = 15.0, 25.0  # site metres
SHORTEST_MATCH = 0.5
HOP_COST = 1.5  # of a metre off the graph, beside one on it
MEDIAN_ROUNDS = 6
LAGGARD = 0.6  # the share of the distance that a slow agent covers

# The last axis of `follow`'s result. After the guess come means over the routes: their distance from the guess, the
# metres walked, how far a laggard would be behind, and the weight that is on the agent's own routes.
NORTH, EAST, SPREAD, WALKED, LAG, OWN = range(6)


class RouteGraph(NamedTuple):
    """A site's graph as the kernel reads it. The tables of `Site` and `MapMatcher` are shared, not copied."""

    xy: Array
    edges: Array
    lengths: Array
    edge_of: Array
    along: Array
    distances: Array  # [node, goal]
    first_point: Array  # [edge + 1]: where each edge's inner points begin
    first_exit: Array  # [node + 1]: where each node's exits begin
    exits: Array  # 2 · edge + the end of it that the node is

    @classmethod
    def of(cls, matcher: MapMatcher) -> "RouteGraph":
        site = matcher.site
        first_point = np.searchsorted(site.edge_of, np.arange(len(site.edges) + 1)) + site.node_count
        exits = np.argsort(site.edges.ravel())
        first_exit = np.searchsorted(site.edges.ravel()[exits], np.arange(site.node_count + 1))
        tables = site.xy, site.edges, site.lengths, site.edge_of, site.along, matcher.distances
        return cls(*tables, first_point, first_exit, exits)


class PastRoutes(NamedTuple):
    """Several agents' past trips, end to end."""

    trips: Array  # [trip] of PAST_TRIP
    strides: Array  # [stride, 2]
    columns: Array  # [trip]: its goal
    ends: Array  # [(trips, strides), agent]
    corner: Array  # millionths of a degree at which metres start
    metres: Array  # in a millionth of a degree, north and east


@kernel
def follow(
    graph: RouteGraph,
    past: PastRoutes,
    gaits: Array,
    points: Array,
    p: Array,
    likely: Array,
    listed: Array,
    walks: Array,
    fades: Array,
) -> Array:
    """Returns [trip, path, horizon, 6]. Path 0 is over the `likely` goals, and the rest are for the `listed` ones.

    `points`, [trip, point], are the graph's nearest to each agent, `walks`, [trip, horizon], the metres that it will
    have walked, and `fades`, [horizon], the share of a fix's error that will be left.
    """
    out = np.zeros((len(gaits), 1 + listed.shape[1], len(fades), 6))
    most = (likely.shape[1] + listed.shape[1]) * (OWN_ROUTES + 1)
    positions, routes = np.empty((len(fades), 2, most)), np.empty((3, most))
    line, spans = np.empty((max(len(graph.xy), len(past.strides) + 1), 3)), np.empty((p.shape[1], 2), np.intp)
    for trip in range(len(gaits)):
        gait, walk, count = gaits[trip], walks[trip], 0
        spans[:] = -1
        for goals in (likely[trip], listed[trip]):
            for goal in goals:
                if spans[goal, 0] < 0:
                    first = count
                    count = _add_own(
                        past, trip, goal, gait.xy, gait.heading, walk, fades, line, positions, routes, count
                    )
                    if goal < p.shape[1] - 1:
                        size, length = _shortest(graph, points[trip], gait.xy, goal, walk[-1], line)
                        routes[0, count], routes[2, count] = SHORTEST_MATCH, 0
                        routes[1, count] = _sample(line, size, length, gait.xy, walk, fades, positions, count)
                        count += 1
                    total = 0.0
                    for route in range(first, count):
                        total += routes[0, route]
                    for route in range(first, count):
                        routes[0, route] *= (p[trip, goal] + 1e-12) / total
                    spans[goal, 0], spans[goal, 1] = first, count
        # The likely goals' routes came first, so the overall guess does not depend on which goals are listed.
        end = 0
        for goal in likely[trip]:
            end = max(end, spans[goal, 1])
        _summarise(positions, routes, 0, end, walk, out[trip, 0])
        for rank, goal in enumerate(listed[trip]):
            _summarise(positions, routes, spans[goal, 0], spans[goal, 1], walk, out[trip, rank + 1])
    return out


@kernel
def _add_own(
    past: PastRoutes,
    agent: int,
    goal: int,
    here: Array,
    heading: Array,
    walk: Array,
    fades: Array,
    line: Array,
    positions: Array,
    routes: Array,
    count: int,
) -> int:
    """Adds the agent's own routes to `goal` after the first `count` routes, and returns the new count.

    `positions` is [horizon, 2, route], and `routes` is [(weight, length, whether it is the agent's own), route].
    """
    trips, strides, columns, ends, corner, metres = past
    full, end = count + OWN_ROUTES, ends[1, agent]
    for n in range(ends[0, agent] - 1, (ends[0, agent - 1] if agent else 0) - 1, -1):
        trip = trips[n]
        if count == full or not trip.strides:
            break
        end -= np.intp(trip.strides)
        if columns[n] != goal:
            continue
        north, east = (trip.start[0] - corner[0]) * metres[0], (trip.start[1] - corner[1]) * metres[1]
        line[0, 0], line[0, 1], line[0, 2] = north, east, 0
        nearest, least = -1, NEAR * NEAR
        for k in range(np.intp(trip.strides)):
            up, right = strides[end + k, 0] * metres[0] * trip.unit, strides[end + k, 1] * metres[1] * trip.unit
            square, dy, dx = up * up + right * right + 1e-9, here[0] - north, here[1] - east
            share = min(max((dy * up + dx * right) / square, 0.0), 1.0)
            gap = (dy - share * up) ** 2 + (dx - share * right) ** 2
            if gap < least and heading[0] * up + heading[1] * right >= 0:
                nearest, least = k, gap
            north, east = north + up, east + right
            line[k + 1, 0], line[k + 1, 1], line[k + 1, 2] = north, east, line[k, 2] + math.sqrt(square)
        if nearest >= 0:
            size, length = int(np.intp(trip.strides)) + 1 - nearest, line[trip.strides, 2]
            routes[0, count], routes[2, count] = math.exp(-0.5 * least / SAME_PATH**2), 1
            routes[1, count] = _sample(line[nearest:], size, length, here, walk, fades, positions, count)
            count += 1
    return count


@kernel
def _shortest(graph: RouteGraph, points: Array, here: Array, goal: int, far: float, line: Array) -> tuple[int, float]:
    """Writes the first `far` metres of the shortest way into `line`. Returns its points' count and the whole length.

    From each node it takes the edge with the least  length + distances[other end, goal],  so it needs no more tables.
    """
    xy, edges, lengths, edge_of, along, distances, first_point, first_exit, exits = graph
    nodes, least, point, edge, toward, length = len(distances), math.inf, points[0], -1, 0, 0.0
    for each in points:
        hop = HOP_COST * math.sqrt((xy[each, 0] - here[0]) ** 2 + (xy[each, 1] - here[1]) ** 2)
        on = edge_of[each - nodes] if each >= nodes else -1
        for end in range(2 if on >= 0 else 1):
            if on < 0:
                left = float(distances[each, goal])
            else:
                left = abs(end * lengths[on] - along[each - nodes]) + distances[edges[on, end], goal]
            if hop + left < least:
                least, point, edge, toward, length = hop + left, each, on, end, left
    line[0, 0], line[0, 1], line[0, 2], size = xy[point, 0], xy[point, 1], 0, 1
    while least < math.inf and line[size - 1, 2] <= far + NEAR and size < len(xy):
        if point < nodes:
            if distances[point, goal] == 0:
                break
            came_by, least = edge, math.inf
            for way in exits[first_exit[point] : first_exit[point + 1]]:
                left = lengths[way // 2] + distances[edges[way // 2, 1 - way % 2], goal]
                if left < least and way // 2 != came_by:
                    least, edge, toward = left, way // 2, 1 - way % 2
            if least == math.inf:
                break
            at, point = (1.0 - toward) * lengths[edge], first_point[edge] if toward else first_point[edge + 1] - 1
        else:
            at, point = float(along[point - nodes]), point + 2 * toward - 1
        if first_point[edge] <= point < first_point[edge + 1]:
            to = float(along[point - nodes])
        else:
            to, point = float(toward * lengths[edge]), edges[edge, toward]
        line[size, 0], line[size, 1], line[size, 2] = xy[point, 0], xy[point, 1], line[size - 1, 2] + abs(to - at)
        size += 1
    return size, length


@kernel
def _sample(
    line: Array, size: int, end: float, here: Array, walk: Array, fades: Array, positions: Array, route: int
) -> float:
    """Writes one route's `positions`, and returns the metres from abreast of `here` to `end`, where the route stops."""
    start, off_north, off_east = line[0, 2], here[0] - line[0, 0], here[1] - line[0, 1]
    if size > 1:
        up, right = line[1, 0] - line[0, 0], line[1, 1] - line[0, 1]
        share = min(max((off_north * up + off_east * right) / (up * up + right * right + 1e-9), -1.0), 1.0)
        start += share * (line[1, 2] - start)
        off_north, off_east = off_north - share * up, off_east - share * right
    length, k = max(end - start, 0.0), 0
    for horizon in range(len(walk)):
        at = start + min(walk[horizon], length)
        while k < size - 2 and line[k + 1, 2] < at:
            k += 1
        to = min(k + 1, size - 1)
        share = min((at - line[k, 2]) / max(line[to, 2] - line[k, 2], 1e-9), 1.0)
        if abs(line[to, 1] - line[k, 1]) > line[to, 2] - line[k, 2] + NEAR:
            share = 1.0 if share > 0.5 else 0.0  # stairs: floors lie side by side, and nobody is between them
        fade = fades[horizon] * max(1 - walk[horizon] / max(length, SAME_PATH), 0.0)
        positions[horizon, 0, route] = line[k, 0] + share * (line[to, 0] - line[k, 0]) + fade * off_north
        positions[horizon, 1, route] = line[k, 1] + share * (line[to, 1] - line[k, 1]) + fade * off_east
    return float(length)


@kernel
def _summarise(positions: Array, routes: Array, first: int, end: int, walk: Array, out: Array) -> None:
    """Fills in one path, [horizon, 6], from some of the routes. The median is found by Weiszfeld's iteration."""
    for horizon in range(len(walk)):
        north = east = 0.0
        for turn in range(MEDIAN_ROUNDS if end - first > 1 else 1):
            up = right = total = 0.0
            for route in range(np.uint64(first), np.uint64(end)):
                y, x = positions[horizon, 0, route], positions[horizon, 1, route]
                pull = routes[0, route] / (math.sqrt((y - north) ** 2 + (x - east) ** 2 + 1) if turn else 1.0)
                up, right, total = up + pull * y, right + pull * x, total + pull
            north, east = up / total, right / total
        spread = walked = lag = own = total = 0.0
        for route in range(np.uint64(first), np.uint64(end)):
            weight, length = routes[0, route], routes[1, route]
            y, x = positions[horizon, 0, route], positions[horizon, 1, route]
            spread += weight * math.sqrt((y - north) ** 2 + (x - east) ** 2)
            walked += weight * min(walk[horizon], length)
            lag += weight * (min(walk[horizon], length) - min(LAGGARD * walk[horizon], length))
            own, total = own + weight * routes[2, route], total + weight
        out[horizon, NORTH], out[horizon, EAST], out[horizon, SPREAD] = north, east, spread / total
        out[horizon, WALKED], out[horizon, LAG], out[horizon, OWN] = walked / total, lag / total, own / total
