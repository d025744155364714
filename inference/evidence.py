"""The evidence for each goal, kept up to date as a trip goes on. Training, evaluation and serving all use this.

There are three kinds:

- habits, fixed when the trip begins;
- the planner's, which asks how well the path so far serves each goal;
- past routes, the agent's own and the crowd's.

A trip's state is one fixed-size record, so a step costs the same however long the trip. Sums that fade with the
distance walked let old evidence go, which is how a change of mind is followed. Every method takes a batch of records.
"""

from collections.abc import Sequence

import numpy as np

from tomd.inference.arrays import Array
from tomd.inference.crowd import Crowd
from tomd.inference.habits import (
    CROWD_CONTEXT,
    CROWD_FEATURES,
    HABIT_CONTEXT,
    HABIT_FEATURES,
    TOO_FAST,
    Habits,
    recall,
    shrink,
)
from tomd.inference.matching import SLACK, Matcher, Matches, Step
from tomd.inference.memory import Memory
from tomd.inference.routes import Routes, count_passing

SCALES = np.array([15, 60, 300], np.float32)  # metres over which the short, middle and long sums fade
SECOND_THOUGHTS = 20_000.0  # metres between changes of mind, as the planner sees it
WRONG_WAY = 6.0  # log-odds against a turning that leads away from the goal
STROLL = 0.4  # metres a second; anything slower is a pause, and does not lower the pace
YOUNG = 8.0  # seconds of this trip that count as much as the pace of past ones

TRAILS = ("known", "usual", "strayed", "own_way", "crowd_way")
PLANNER_FEATURES = (
    *("left", "left_at_start", "beeline", "bearing", "passed_by", "retreat", "choice"),
    *("progress", "progress_short", "progress_middle", "progress_long"),
    *("regret", "regret_short", "regret_middle", "regret_long", "regret_metres"),
)
ROUTE_FEATURES = (
    *(
        "own_way",
        "own_way_from_here",
        "crowd_way",
        "own_passes",
        "passes_from_here",
        "passes_back",
        "passes_back_to_here",
    ),
    *(f"{name}_{scale}" for scale in ("short", "middle", "long") for name in TRAILS),
)
FEATURES = ("unlisted", *CROWD_FEATURES, *HABIT_FEATURES, *ROUTE_FEATURES, *PLANNER_FEATURES)
CONTEXT = (
    *(*CROWD_CONTEXT, *HABIT_CONTEXT, "own_passes", "own_passes_from_here", "crowd_passes"),
    *("walked", "from_start", "stride", "interval", "accuracy", "off_path", "pace", "speed", "nearest_place"),
    *(f"velocity_{axis}_{scale}" for scale in ("short", "middle") for axis in ("north", "east")),
)
PERSONAL = frozenset(
    name for name in (*HABIT_FEATURES, *HABIT_CONTEXT, *ROUTE_FEATURES, "own_passes_from_here") if "crowd" not in name
)


class Evidence:
    def __init__(self, matcher: Matcher, crowd: Crowd) -> None:
        self.matcher, self.crowd = matcher, crowd
        self.width = width = matcher.unlisted + 1
        centres = matcher.site.projection.to_metres(np.array([(p.lat, p.lon) for p in matcher.site.places]))
        self._centres = np.vstack([centres, [0, 0]]).T.astype(np.float32)
        self.record = np.dtype(
            [
                *((name, "f8") for name in ("t", "accuracy", "off_path", "walked", "stride", "interval", "usual_pace")),
                ("node", "i8"),
                *((name, "f4", 2) for name in ("xy", "origin")),
                ("habit_context", "f4", len(CROWD_CONTEXT + HABIT_CONTEXT)),
                ("habits", "f4", (len(CROWD_FEATURES + HABIT_FEATURES), width)),
                *((name, "f4", (2, width)) for name in ("priors", "visits")),
                *((name, "f4", width) for name in ("start", "left", "closest", "retreat", "belief")),
                ("passes", "f4", (5, width)),  # own and own from here, the same the other way, and the crowd's
                ("trails", "f4", (len(SCALES), len(TRAILS), width)),
                # Fading sums, one for each scale:
                *((name, "f4", len(SCALES)) for name in ("metres", "seconds", "moving_seconds")),
                ("drift", "f4", (len(SCALES), 2)),
                ("gains", "f4", (len(SCALES), width)),
            ],
            align=True,
        )

    def begin(self, memories: Sequence[Memory], firsts: Sequence[Step]) -> tuple[Array, list[Routes]]:
        """Records for new trips. Each must then be advanced by its first step."""
        at = self.matcher.match(firsts)
        habits = [recall(m, self.crowd, self.matcher, t, xy) for m, t, xy in zip(memories, at.t.tolist(), at.xy)]
        state = np.zeros(len(firsts), self.record)
        state["t"], state["node"], state["belief"] = at.t, at.node, 1
        state["xy"] = state["origin"] = at.xy
        state["start"] = state["left"] = state["closest"] = at.left
        *fixed, routes = zip(*habits)
        for name, values in zip(Habits._fields, fixed):
            state[name] = values
        return state, list(routes)

    def advance(self, state: Array, routes: Sequence[Routes], steps: Sequence[Step]) -> None:
        at = self.matcher.match(steps)
        move = (at.xy - state["xy"]).astype(np.float32)
        stride, interval = np.hypot(*move.T), at.t - state["t"]
        # Untimed events that arrive in a burst say nothing of speed.
        interval = np.where(stride > TOO_FAST * interval, stride / state["usual_pace"], interval)
        keep = np.exp(-stride[:, None] / SCALES)
        for name, amount in [
            ("metres", stride),
            ("seconds", interval),
            ("moving_seconds", np.minimum(interval, stride / STROLL)),
        ]:
            state[name] = keep * state[name] + amount[:, None]
        state["drift"] = keep[..., None] * state["drift"] + move[:, None]
        self._plan(state, at, stride, keep)
        self._retrace(state, routes, at, keep)
        state["walked"] += stride
        state["stride"], state["interval"] = stride, interval
        for name in ("t", "xy", "accuracy", "node", "off_path", "left"):
            state[name] = getattr(at, name)

    def _plan(self, state: Array, at: Matches, stride: Array, keep: Array) -> None:
        gain = state["left"] - at.left
        state["gains"] *= keep[..., None]
        state["gains"] += gain[:, None]
        state["closest"] = np.minimum(state["closest"], at.left)
        state["retreat"] = keep[:, 2:] * state["retreat"] - np.minimum(gain, 0)

        # Inverse planning with a small chance of a new goal at each step. Only node visits show single turnings.
        likelihood = gain / SLACK
        turned = (at.accuracy == 0) & (stride > 0)
        if turned.any():
            likelihood -= turned[:, None] * (self.matcher.choices[state["node"]] + np.float32(WRONG_WAY) * (gain < 0))
        belief = state["belief"] * np.exp(np.maximum(likelihood - likelihood.max(1, keepdims=True), -30))
        state["belief"] = belief / belief.max(1, keepdims=True) + (stride[:, None] + 1) / (10 * SECOND_THOUGHTS)

    def _retrace(self, state: Array, routes: Sequence[Routes], at: Matches, keep: Array) -> None:
        passes, priors = state["passes"], state["priors"]
        passes[:, :4] = count_passing(routes, at.xy, _unit(state["drift"][:, 0]), self.width)
        passes[:, 4] = self.crowd.by_node[at.node]
        # Trips the other way vouch for a route too, until there are enough this way to go by.
        forth, back = state["visits"].swapaxes(0, 1)
        credit = 2 / (2 + forth)
        known, from_here = passes[:, 0] + passes[:, 2], passes[:, 1] + credit * passes[:, 3]
        trips_from_here = forth + credit * back
        now = np.empty((len(state), len(TRAILS), self.width), np.float32)
        np.minimum(known, 1, out=now[:, 0])
        np.divide(from_here, trips_from_here + 0.5, out=now[:, 1])
        np.log((from_here + 0.1) / (trips_from_here + 0.1), out=now[:, 2])
        np.log(shrink(passes[:, ::4], priors, 1) / priors, out=now[:, 3:])
        state["trails"] += (1 - keep[..., None, None]) * (now[:, None] - state["trails"])

    def pace(self, state: Array) -> Array:
        """Metres a second toward the best-served goal, leaning on past trips while this one is young."""
        gained = np.maximum(state["gains"][:, 2].max(1), np.hypot(*state["drift"][:, 2].T))
        pace: Array = (gained + YOUNG * state["usual_pace"]) / (state["moving_seconds"][:, 2] + YOUNG)
        return pace.clip(0.3, 30)

    def features(self, state: Array) -> Array:
        """[trip, FEATURES, goal]"""
        out = np.empty((len(state), len(FEATURES), self.width), np.float32)
        unlisted, habits, routes, planner = np.split(
            out, np.cumsum([1, len(CROWD_FEATURES + HABIT_FEATURES), len(ROUTE_FEATURES)]), axis=1
        )
        unlisted[:] = np.arange(self.width) == self.matcher.unlisted
        habits[:] = state["habits"]
        self._route_features(state, routes)
        self._planner_features(state, planner)
        planner[..., self.matcher.unlisted] = 0
        return out

    def _route_features(self, state: Array, out: Array) -> None:
        passes = state["passes"]
        out[:, 0:3:2] = shrink(passes[:, ::4], state["priors"], 1)
        out[:, 1] = shrink(passes[:, 1], out[:, 0], 1)
        out[:, 3:7] = passes[:, :4] + 0.2
        np.log(out[:, :7], out=out[:, :7])
        out[:, 7:] = state["trails"].reshape(len(state), -1, self.width)

    def _planner_features(self, state: Array, out: Array) -> None:
        left, start = state["left"], state["start"]
        north, east = (self._centres[:, None] - state["xy"].T[..., None]).astype(np.float32)
        beeline = np.sqrt(north * north + east * east)
        heading = _unit(state["drift"][:, 0] + state["drift"][:, 1] / 4)
        gains = np.concatenate([(start - left)[:, None], state["gains"]], axis=1)
        metres = np.column_stack([state["walked"], state["metres"]]).astype(np.float32)
        regrets = gains.max(2, keepdims=True) - gains
        out[:, 0] = np.log(left + 20)
        out[:, 1] = np.log(start + 20)
        out[:, 2] = np.log(beeline + 20)
        out[:, 3] = (north * heading[:, :1] + east * heading[:, 1:]) / (beeline + 10)
        out[:, 4] = np.log(left - state["closest"] + 2)
        out[:, 5] = np.log(state["retreat"] + 0.5)
        out[:, 6] = np.log(state["belief"])
        np.clip(gains / (metres[..., None] + 5), -2, 2, out=out[:, 7:11])
        np.log(regrets + 1, out=out[:, 11:15])
        np.minimum(regrets[:, 0], 300, out=out[:, 15])

    def context(self, state: Array) -> Array:
        """[trip, CONTEXT]: what is the same for every goal, and tells the model how far to trust each feature."""
        velocity = state["drift"][:, :2] / (state["seconds"][:, :2, None] + 1)
        amounts = [
            *state["passes"].sum(2).T[[0, 1, 4]],
            state["walked"] / 20,
            np.hypot(*(state["xy"] - state["origin"]).T) / 20,
            *(state[name] for name in ("stride", "interval", "accuracy", "off_path")),
            self.pace(state),
            np.hypot(*velocity[:, 0].T),
            state["left"][:, :-1].min(1) / 20,
        ]
        parts = [state["habit_context"], np.log1p(amounts).T, np.clip(velocity, -10, 10).reshape(len(state), -1)]
        return np.concatenate(parts, axis=1, dtype=np.float32)


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / (np.hypot(*vectors.T)[:, None] + 1e-3))
