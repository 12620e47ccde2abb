import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.metrics import roc_auc_score, roc_curve

from fluqlite import metrics

scores = st.lists(st.integers(-5, 5), min_size=1, max_size=40)


@given(scores, scores, st.sampled_from([0.5, 0.95, 1]))
def test_ood_measures_equal_scikit_learns(familiar, unfamiliar, recall):
    given = [0] * len(familiar) + [1] * len(unfamiliar), familiar + unfamiliar
    assert metrics.ood_auroc(familiar, unfamiliar) == approx(roc_auc_score(*given))
    false, true, _ = roc_curve(*given, drop_intermediate=False)
    expected = false[true >= recall - 1e-12].min()
    assert metrics.fpr_at_recall(familiar, unfamiliar, recall) == approx(expected)


def test_risk_and_its_area_by_hand():
    probs, y = [0.6, 0.99, 0.2, 0.9], [0, 1, 1, 1]  # from the surest: right, right, wrong, wrong
    coverage, risk = metrics.risk_coverage(probs, y)
    assert coverage == approx([0.25, 0.5, 0.75, 1])
    assert risk == approx([0, 0, 1 / 3, 1 / 2])
    assert metrics.aurc(probs, y) == approx(5 / 24)
    assert metrics.error_auroc(probs, y) == 1
    assert metrics.error_auroc(probs, y, uncertainty=[0, 3, 2, 1]) == 0.25


@given(st.lists(st.booleans(), min_size=1, max_size=30))
def test_a_constant_score_gives_the_error_rate_in_any_order(right):
    risk = metrics.risk_coverage([0.8] * len(right), right).risk
    assert risk == approx(1 - np.mean(right))


def test_what_cannot_be_measured_is_undefined_and_bad_scores_are_refused():
    assert np.isnan([metrics.ood_auroc([], [1]), metrics.fpr_at_recall([1], [])]).all()
    assert np.isnan([metrics.error_auroc([0.9], [1]), metrics.aurc(np.zeros((0, 2)), [])]).all()
    for bad, problem in ((None, "no such score"), ([np.nan], "NaN"), ([[1, 2]], "one score per")):
        with pytest.raises(ValueError, match=problem):
            metrics.ood_auroc([1], bad)
    with pytest.raises(ValueError, match="2 uncertainties"):
        metrics.aurc([0.9], [1], [1, 2])
