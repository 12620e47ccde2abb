"""The reference sampler of the heart study, and the targets that the stored studies must meet."""

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm

from fluqlite.studies import results
from fluqlite.studies.bayes_global import METHODS
from fluqlite.studies.bayes_heart import reference_draws
from fluqlite.studies.bayes_tables import TABLES, summarize


def test_the_reference_sampler_matches_quadrature_on_a_skewed_posterior():
    w = np.linspace(-10, 15, 5001)
    density = expit(w) ** 6 * norm.pdf(w, 0, 2)
    mean = np.average(w, weights=density)
    std = np.sqrt(np.average((w - mean) ** 2, weights=density))
    draws = reference_draws(np.ones((6, 1)), np.ones(6), prior_std=2)
    assert (draws.mean(), draws.std()) == pytest.approx((mean, std), abs=0.03)


@pytest.mark.parametrize(
    ("method", "limit", "models_correlations"),
    [
        ("Metropolis-Hastings", 0.25, True),
        ("SGLD", 0.25, True),
        ("QLSD", 0.25, True),
        ("FedEP", 0.25, False),
        ("Laplace", 0.35, True),
    ],
)
def test_heart_posteriors_match_the_pooled_reference(method, limit, models_correlations):
    rows = results("bayes_heart").set_index("method").loc[[method]]
    assert rows["mean_error"].max() < limit
    if models_correlations:
        assert rows["sd_ratio_low"].min() > 0.75 and rows["sd_ratio_high"].max() < 1.25


def test_every_classifier_but_consensus_keeps_up_with_fedavg():
    gaps = summarize(results("bayes_global"))["auroc_gap"].unstack().loc[list(TABLES)]
    assert {name for name in METHODS if not gaps[name].min() > -0.03} == {"ConsensusMonteCarlo"}
