import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.special import softmax
from sklearn import metrics as sklearn

from fluqlite import metrics
from fluqlite.metrics.tally import at_rank, grid, merge, round_up, tally


def sample(seed, classes, rows=200):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    logits = rng.integers(-2, 3, (rows, classes)) * 0.7 + 1.4 * np.eye(classes)[y]
    return softmax(logits + np.arange(classes) / 100, axis=1), y  # ties between rows, not classes


@given(st.integers(0, 1000), st.integers(2, 5))
def test_measures_equal_scikit_learns(seed, classes):
    probs, y = sample(seed, classes)
    theirs = probs[:, 1] if classes == 2 else probs
    assert metrics.accuracy(probs, y) == approx(sklearn.accuracy_score(y, probs.argmax(1)))
    assert metrics.auroc(probs, y) == approx(sklearn.roc_auc_score(y, theirs, multi_class="ovr"))
    assert metrics.nll(probs, y) == approx(sklearn.log_loss(y, probs))
    assert metrics.brier(probs, y) == approx(sklearn.brier_score_loss(y, theirs))


@pytest.mark.parametrize(("classes", "bins"), [(2, 15), (4, 15), (4, 7)])
def test_measures_equal_torchmetrics(classes, bins):
    from torchmetrics.functional import classification as theirs

    y = np.arange(200) % classes
    probs = softmax(np.random.default_rng(0).normal(np.eye(classes)[y], 1.5), axis=1)
    given = torch.tensor(probs), torch.tensor(y), classes
    expected = theirs.multiclass_calibration_error(*given, n_bins=bins).item()
    assert metrics.ece(probs, y, bins) == approx(expected, abs=1e-6)
    assert metrics.auroc(probs, y) == approx(theirs.multiclass_auroc(*given).item(), abs=1e-6)


def test_certain_probabilities_give_finite_measures():
    probs, y = [[1.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 0.0]], [0, 1, 1, 0]
    assert metrics.ece(probs, y) == 0.25
    assert metrics.nll(probs, y) == approx(sklearn.log_loss(y, probs))


def test_auroc_of_one_class_is_undefined():
    assert np.isnan(metrics.auroc([0.2, 0.9], [1, 1]))


def test_a_binary_model_may_give_one_column():
    probs, y = sample(0, 2)
    assert metrics.brier(probs[:, 1], y[:, None]) == approx(metrics.brier(probs, y))


@pytest.mark.parametrize("probs", [[[2.0, -1.0]], [[0.2, 0.3]], [[np.nan, 1.0]], [1.5]])
def test_logits_are_refused_not_guessed(probs):
    with pytest.raises(ValueError, match="not probabilities"):
        metrics.ece(probs, [0])


@pytest.mark.parametrize("y", [[2], [-1], [0.5], ["a"], [0, 1]])
def test_bad_labels_are_refused(y):
    with pytest.raises(ValueError, match=r"[Ll]abels"):
        metrics.nll([[0.5, 0.5]], y)


def test_an_empty_set_is_a_miss():
    sets = np.array([[False, False], [True, True], [True, False]])
    assert metrics.coverage(sets, [0, 1, 1]) == approx(1 / 3)
    assert metrics.set_size(sets) == 1


@given(st.lists(st.lists(st.floats(allow_nan=False), max_size=20), min_size=1, max_size=4))
def test_merged_tallies_give_each_order_statistic_rounded_up(sites):
    pooled = np.sort(np.concatenate(sites))
    for exact in (True, False):
        merged = merge(tally(np.array(scores), exact) for scores in sites)
        found = np.array([at_rank(merged, rank + 1) for rank in range(len(pooled))])
        assert (found >= pooled).all()
        np.testing.assert_array_equal(found, pooled if exact else round_up(pooled))
        assert at_rank(merged, len(pooled) + 1) == np.inf


def test_the_grid_resolves_scores_near_zero_and_one():
    small = np.geomspace(1e-12, 0.5, 1000)
    assert (round_up(small) / small).max() < 1.01
    assert ((1 - round_up(1 - small)) / small).min() > 0.99
    assert {0.0, 1.0} <= set(grid())
