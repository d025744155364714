"""Stay detection: whether an agent is still in the same spot, and for how long it has made no progress.

A *stay* is a run of fixes that share a spot. Someone who is walking starts a new one every few dozen metres. Its idle
time is the part of its age that a slow walk could not explain, given how far the newest fix is from its centre:

    idle = max over its fixes of  age - 2 · distance from the centre / SLOW_WALK

A phone that lies still drifts, by a few metres outdoors and by tens indoors, whatever accuracy it claims. So the drift
is measured, as the deviation of each fix from the mean of the last few minutes. A fix is outside the spot if it
deviates by more than `DEVIATIONS` times the usual amount. Only excursions that came back are measured, since walking
away must not widen the spot.
"""

import math

from msgspec import Struct, field
from msgspec.structs import replace

from tomd.inference.site.frame import METRES_PER_DEGREE
from tomd.inference.site.graph import Site
from tomd.inference.site.steps import USUAL_ACCURACY, Step

SLOW_WALK = 0.5  # metres a second
SHORTEST_STOP = 30.0  # idle seconds
DEVIATIONS = 5.0  # Gaussian drift goes this far less than once a week
WIDEST = 130.0  # metres; no drift widens a spot past this
TRUST = 40.0  # nor past this many times the stated accuracy, which keeps an indoor positioning system sharp
RECENT, LASTING = 240.0, 1_800.0  # seconds over which the two means fade
DRIFT_MEMORY = 600.0  # seconds
FADES_A_FIX = 30.0  # seconds at the most, so that a mean always rests on several fixes


class Mean(Struct, array_like=True, gc=False):
    """A weighted mean of positions, in which the older ones fade."""

    lat: float = 0.0
    lon: float = 0.0
    weight: float = 0.0


class Stay(Struct, array_like=True, gc=False):
    """The spot that an agent's latest positions share."""

    centre: Step  # their lasting mean; its time is when the stay began
    weight: float = 1.0  # of that mean
    stray: Step | None = None  # the first of the latest fixes that fell outside
    idle: float = 0.0  # the seconds for which the agent has made no progress
    doubt: float = 0.0  # the probability that the agent has just set out
    recent: Mean = field(default_factory=Mean)
    excursion: list[Step] = field(default_factory=list)  # the way from the middle of the spot to the newest fix
    squares: float = 0.0  # the excursion's squared deviations, times their seconds
    seconds: float = 0.0
    drift: float = 0.0  # as measured in this stay; 0 until it has been

    def __post_init__(self) -> None:
        if not self.recent.weight:
            self.recent = Mean(self.centre.lat, self.centre.lon, self.weight)

    @classmethod
    def at(cls, step: Step) -> "Stay":
        return cls(replace(step), _weight(step))

    @property
    def has_stopped(self) -> bool:
        return self.idle > SHORTEST_STOP


class StayDetector:
    """Measures fixes against a stay. `drift` is always the deviation on each axis at the agent's last rest."""

    def __init__(self, site: Site) -> None:
        self._metres_east, self.slow_walk = float(site.projection.scale[1]), SLOW_WALK * site.frame.zoom

    def distance(self, a: Step | Mean, b: Step) -> float:
        return math.hypot((a.lat - b.lat) * METRES_PER_DEGREE, (a.lon - b.lon) * self._metres_east)

    def are_apart(self, a: Step, b: Step, metres: float) -> bool:
        return a.node != b.node if a.node and b.node else self.distance(a, b) > metres

    def reach(self, stay: Stay, step: Step, drift: float) -> float:
        """How far out the fix lies, as a share of the way to the spot's edge. Past 1 it is outside."""
        centre, least = stay.centre, noise_radius(step)
        if centre.node and step.node:
            return 0.0 if centre.node == step.node else math.inf
        # A young stay is narrow, so that a walker soon leaves it.
        widest = min(max(least, 2 * drift) + (step.t - centre.t) * self.slow_walk / 2, max(WIDEST, 2 * least))
        return max(
            self.distance(centre, step) / widest,
            self.distance(stay.recent, step) / spot_radius(step, stay.drift or drift),
        )

    def absorb(self, stay: Stay, step: Step, gap: float, drift: float) -> None:
        """Adds a fix that is inside the spot, `gap` seconds after the one before."""
        centre, recent, weight, gap = stay.centre, stay.recent, _weight(step), min(gap, FADES_A_FIX)
        if stay.has_stopped:
            stay.drift = self._measure_drift(stay, step, gap * weight, stay.drift or drift)
        stay.weight = stay.weight * math.exp(-gap / LASTING) + weight
        recent.weight = recent.weight * math.exp(-gap / RECENT) + weight
        for mean, share in ((centre, weight / stay.weight), (recent, weight / recent.weight)):
            mean.lat, mean.lon = mean.lat + share * (step.lat - mean.lat), mean.lon + share * (step.lon - mean.lon)
        centre.accuracy, centre.node, stay.stray = min(centre.accuracy, step.accuracy), step.node, None
        stay.idle = max(stay.idle, step.t - centre.t - 2 * self.distance(centre, step) / self.slow_walk)

    def _measure_drift(self, stay: Stay, step: Step, seconds: float, drift: float) -> float:
        deviation = self.distance(stay.recent, step)
        is_coming_back = deviation**2 * stay.seconds < stay.squares
        stay.squares, stay.seconds = stay.squares + seconds * deviation**2, stay.seconds + seconds
        if not is_coming_back:
            return drift
        # Early in a stay it rises faster than it falls, since too narrow a spot makes up trips.
        is_rising = stay.squares > 2 * drift**2 * stay.seconds
        memory = min((step.t - stay.centre.t) / 3, DRIFT_MEMORY) if is_rising else DRIFT_MEMORY
        variance = (memory * drift**2 + stay.squares / 2) / (memory + stay.seconds)
        stay.squares = stay.seconds = 0.0
        stay.excursion.clear()
        return min(math.sqrt(variance), WIDEST / DEVIATIONS)


def noise_radius(step: Step) -> float:
    """How far apart two fixes of someone standing outdoors may fall. Phones overstate their accuracy."""
    return max(min(20.0, 10 * step.accuracy), 1.5 * step.accuracy, 2.0)


def spot_radius(step: Step, drift: float) -> float:
    """The largest deviation that a fix of someone at rest may have."""
    return max(1.75 * noise_radius(step), min(DEVIATIONS * drift, WIDEST, TRUST * step.accuracy))


def _weight(step: Step) -> float:
    """A coarse fix counts for less, by the inverse of its variance."""
    return 1.0 if step.accuracy <= USUAL_ACCURACY else max((USUAL_ACCURACY / step.accuracy) ** 2, 1e-6)
