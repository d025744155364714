"""Finds a floor's exits, as discs, from where its tracks end."""

from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tomd.export.maps.floor_tracks import FloorTrack, extent
from tomd.inference.arrays import Array

WIDEST = 5.0  # metres; the largest radius of an exit that is found. A longer open edge becomes several exits
SHARE_OF_SITE = 0.09  # the same limit on a small site, as a share of its diagonal
MIN_TRACKS, MIN_SHARE = 3, 0.01  # of the tracks must end in an exit
MIN_ABSORBED = 0.25  # of the tracks that walk into an exit must end there; in mid-floor, most walk on


class Exit(NamedTuple):
    """A disc in real metres."""

    id: str
    name: str
    centre: Array
    radius: float


def find_exits(tracks: list[FloorTrack]) -> list[Exit]:
    """The goals that the tracks name, or else the regions in which many of them end."""
    widest = min(WIDEST, SHARE_OF_SITE * max(float(np.hypot(*np.ptp(extent(tracks), axis=0))), 1.0))
    if goals := sorted({track.goal for track in tracks} - {""}):
        ends = {goal: np.array([track.xy[-1] for track in tracks if track.goal == goal]) for goal in goals}
        return [Exit(goal, goal, *_disc(ends[goal], widest)) for goal in goals]
    walks = [track for track in tracks if np.hypot(*np.ptp(track.xy, axis=0)) > widest]
    discs = [_disc(ends, widest) for ends in _clusters(walks, widest)]
    return [Exit(f"exit{n}", f"Exit {n}", centre, min(radius, widest)) for n, (centre, radius) in enumerate(discs, 1)]


def _clusters(tracks: list[FloorTrack], radius: float) -> list[Array]:
    """Groups the tracks' ends around the peaks of their density, the densest first."""
    if not tracks:
        return []
    ends, starts = (np.array([track.xy[n] for track in tracks]) for n in (-1, 0))
    thinned = [track.xy[:: len(track.xy) // 100 + 1] for track in tracks]
    passes, owners = cKDTree(np.vstack(thinned)), np.repeat(np.arange(len(tracks)), list(map(len, thinned)))
    tree, unclaimed, clusters = cKDTree(ends), np.ones(len(ends), bool), []
    untried, needed = unclaimed.copy(), max(MIN_TRACKS, MIN_SHARE * len(tracks))
    for seed in np.argsort(-tree.query_ball_point(ends, radius / 2, return_length=True), kind="stable"):
        if not untried[seed]:
            continue
        gaps = np.hypot(*(ends - ends[seed]).T)
        centre = ends[unclaimed & (gaps <= radius / 2)].mean(0)
        gaps = np.hypot(*(ends - centre).T)
        members = unclaimed & (gaps <= radius)
        visitors = np.unique(owners[passes.query_ball_point(centre, radius / 2)])
        walked_on = (gaps[visitors] > radius) & (np.hypot(*(starts[visitors] - centre).T) > radius)
        ended = np.count_nonzero(members & (gaps <= radius / 2))
        untried &= gaps > radius / 2
        if members.sum() >= needed and ended >= max(MIN_TRACKS, MIN_ABSORBED * (ended + walked_on.sum())):
            clusters.append(ends[members])
            unclaimed &= ~members
            untried &= ~members
    return clusters


def _disc(ends: Array, widest: float) -> tuple[Array, float]:
    """The centre and radius of a disc that holds nearly all of these ends, with room to spare."""
    centre = np.median(ends, axis=0)
    spread = float(np.quantile(np.hypot(*(ends - centre).T), 0.9))
    return centre.round(2), round(max(1.5 * spread, widest / 2), 2)
