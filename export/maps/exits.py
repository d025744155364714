"""Finds a floor's exits, as discs, from where its tracks end."""

import math
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from tomd.export.maps.floor_tracks import FloorTrack, extent
from tomd.inference.arrays import Array

RADIUS = 5.0  # metres around a peak in which ends are one exit, so a long open edge becomes several
SHARE_OF_SITE = 0.09  # the radius on a small site, as a share of its diagonal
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
    radius = min(RADIUS, SHARE_OF_SITE * max(float(np.hypot(*np.ptp(extent(tracks), axis=0))), 1.0))
    if goals := sorted({track.goal for track in tracks} - {""}):
        ends = {goal: np.array([track.xy[-1] for track in tracks if track.goal == goal]) for goal in goals}
        return [Exit(goal, goal, *_disc(ends[goal], radius)) for goal in goals]
    walks = [track for track in tracks if np.hypot(*np.ptp(track.xy, axis=0)) > radius]
    clusters = _absorb_fringes(_clusters(walks, radius), radius)
    return [Exit(f"exit{n}", f"Exit {n}", *_disc(ends, radius)) for n, ends in enumerate(clusters, 1)]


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


def _absorb_fringes(clusters: list[Array], radius: float) -> list[Array]:
    """Merges each cluster into a much larger one beside it, if there is one."""
    merged: list[Array] = []
    for ends in clusters:
        for n, larger in enumerate(merged):
            if 3 * len(ends) < len(larger) and math.dist(ends.mean(0), larger.mean(0)) < 1.5 * radius:
                merged[n] = np.vstack([larger, ends])
                break
        else:
            merged.append(ends)
    return merged


def _disc(ends: Array, usual: float) -> tuple[Array, float]:
    """The centre and radius of a disc that holds nearly all of these ends, with room to spare."""
    centre = np.median(ends, axis=0)
    spread = float(np.quantile(np.hypot(*(ends - centre).T), 0.9))
    return centre.round(2), round(max(1.25 * spread, 0.75 * usual), 2)
