import numpy as np
import pytest

from tomd.export.evaluation.comparison import compare
from tomd.inference.scores import at_fractions, outcomes, summarise


def scored(p, truth):
    return outcomes(np.array(p, float)[:, None].repeat(4, 1), np.array(truth))


def test_scores_match_a_worked_example():
    scores = summarise(scored([[0.75, 0.25, 0, 0], [0.45, 0.3, 0.15, 0.1]], [0, 3]))
    assert scores.mean_brier == pytest.approx((2 * 0.25**2 + 0.45**2 + 0.3**2 + 0.15**2 + 0.9**2) / 2)
    assert (scores.top1[0], scores.top3[0]) == (0.5, 0.5)
    assert scores.overall_ece == pytest.approx((0.25 + 0.45) / 2)


def test_a_flat_guess_earns_only_its_share():
    scores = summarise(scored([[0.2] * 5] * 5, range(5)))
    assert (scores.mean_brier, scores.top1[0], scores.top3[0], scores.overall_ece) == pytest.approx((0.8, 0.2, 0.6, 0))


def test_at_least_one_row_is_always_seen():
    assert at_fractions(100).tolist() == [24, 49, 74, 94]
    assert at_fractions(1).tolist() == [0, 0, 0, 0]


def test_winning_all_of_ten_trips_has_the_exact_wilcoxon_p():
    better = scored([[p, 1 - p] for p in np.linspace(0.6, 0.9, 10)], [0] * 10)
    test = compare(better, scored([[0.5, 0.5]] * 10, [0] * 10), "a coin")
    assert (test.statistic, test.p, test.trips_better) == (0, pytest.approx(2 / 2**10), 10)
