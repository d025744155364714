"""A paired test between the scores of two models."""

from msgspec import Struct
from scipy.stats import wilcoxon

from tomd.inference.arrays import Array


class Comparison(Struct):
    """The result of a paired test of the site's model against one baseline."""

    against: str
    statistic: float
    p: float
    trips_better: int
    trips_worse: int


def compare(ours: Array, theirs: Array, name: str) -> Comparison:
    """Wilcoxon's signed-rank test, two-sided, on each trip's mean Brier score."""
    lead = theirs["brier"].mean(1) - ours["brier"].mean(1)
    statistic, p = wilcoxon(lead) if lead.any() else (0, 1)
    return Comparison(name, float(statistic), float(p), int((lead > 0).sum()), int((lead < 0).sum()))
