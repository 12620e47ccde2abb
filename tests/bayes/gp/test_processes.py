import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import entr, expit
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, WhiteKernel

import fluqlite as fq
from fluqlite.bayes import FedLoc, PFedGP
from fluqlite.bayes.gp import classifier
from fluqlite.engine.messages import entries
from tests.beds import ALL_TRAIN, random_federation


def test_pfedgp_with_one_row_gives_twice_the_mean_squared_sigmoid():
    fed = fq.Federation.from_arrays({"a": ([[1.0]], [1])}, classes=[0, 1], **ALL_TRAIN)
    run = fq.train(fed, PFedGP(variance=1.0, draws=300), rounds=0, standardize=False)
    assert run.predict([[1.0]], "a").probs[0, 1] == pytest.approx(0.58676, abs=0.002)


def test_pfedgp_matches_importance_sampling_on_three_classes():
    x, y = np.array([[-2.0], [-1], [0], [1], [2], [0.5]]), np.array([0, 0, 1, 2, 2])
    fed = fq.Federation.from_arrays({"a": (x[:5], y)}, **ALL_TRAIN)
    method = PFedGP(length_scale=1.0, variance=4.0, draws=400)
    run = fq.train(fed, method, rounds=0, standardize=False)
    with torch.no_grad():
        points = run.module()(run.prepared(x))[:, 3:].numpy()
    rng, gram = np.random.default_rng(0), 4 * RBF(1.0)(points.astype(float))

    def posterior(signs):
        f = rng.multivariate_normal(np.zeros(6), gram, 200_000)
        weights = np.where(signs == 0, 1, expit(f[:, :5] * signs)).prod(axis=1)
        return expit(rng.choice(f[:, 5], 50_000, p=weights / weights.sum()))

    above, top = posterior(np.array([-1, -1, 1, 1, 1])), posterior(np.array([0, 0, -1, 1, 1]))
    draws = np.column_stack([1 - above, above * (1 - top), above * top])
    got = run.predict(x[5:], "a")
    assert got.probs[0] == pytest.approx(draws.mean(axis=0), abs=0.01)
    assert got.aleatoric[0] == pytest.approx(entr(draws).sum(axis=1).mean(), abs=0.01)


@pytest.mark.parametrize("tilt", [0.5, 4.0, 30.0])
def test_polya_gamma_draws_have_the_right_laplace_transform(tilt):
    tilts = torch.full((40_000,), tilt, dtype=torch.float64)
    draws = classifier.polya_gamma(tilts, np.random.default_rng(0))
    expected = np.cosh(tilt / 2) / np.cosh(np.sqrt(tilt**2 / 4 + 10 / 2))
    assert (-10 * draws).exp().mean() == pytest.approx(expected, abs=0.003)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.lists(st.floats(0, 1), min_size=1, max_size=12))
def test_any_tree_gives_positive_probabilities_that_add_up(chances):
    upper = torch.tensor(chances, dtype=torch.float64)[:, None]
    probs = classifier.class_probs(classifier.class_tree(len(chances) + 1), upper)
    assert probs.min() > 0
    assert probs.sum().item() == pytest.approx(1)


def test_pfedgps_training_finds_features_that_the_labels_depend_on():
    fed = random_federation((150, 150), shape=(30,), test=0.3, validation=0, calibration=0)
    nll = [
        fq.evaluate(fq.train(fed, PFedGP(), rounds=r), fed).loc["overall", "nll"] for r in (0, 20)
    ]
    assert nll[1] < 0.85 * nll[0]


def test_fedloc_minimises_the_sum_and_does_not_average_the_optima():
    sites = {"a": ([[0.0]], [0.0]), "b": ([[0.0]], [4.0])}
    fed = fq.Federation.from_arrays(sites, task="regression", **ALL_TRAIN)
    run = fq.train(fed, FedLoc(noise=1.0, global_model=False), rounds=40, standardize=False)
    assert np.exp(run.fitted.shared["log_kernel"][0]) == pytest.approx(7, abs=0.01)
    with pytest.raises(ValueError, match="needs a site"):
        run.predict([[0.0]])


def waves(*sizes, **shares):
    rng, sites = np.random.default_rng(0), {}
    for number, rows in enumerate(sizes):
        x = rng.normal(size=(rows, 2))
        y = np.sin(2 * x[:, 0] + number) + x[:, 1] / 2 + rng.normal(0, 0.3, rows)
        sites[f"s{number}"] = x, y
    return fq.Federation.from_arrays(sites, task="regression", **(shares or ALL_TRAIN))


@pytest.mark.parametrize("site_dropout", [0, 0.3])
def test_fedloc_equals_scikit_learn_at_the_best_shared_kernel(site_dropout):
    fed, kernel = waves(30, 20, 45), ConstantKernel() * RBF([1.0, 1.0]) + WhiteKernel()
    run = fq.train(fed, FedLoc(), rounds=40, standardize=False, site_dropout=site_dropout)

    def at(rows, kernel):
        return GaussianProcessRegressor(kernel, optimizer=None).fit(rows.x.astype(float), rows.y)

    own = [at(site.train, kernel) for site in fed.sites.values()]
    best = minimize(lambda t: -sum(gp.log_marginal_likelihood(t) for gp in own), kernel.theta).x
    found = run.fitted.shared["log_kernel"][[0, 2, 3, 1]]
    assert found == pytest.approx(best, abs=0.05)
    x = fed["s1"].train.x.astype(float)
    mean, std = at(fed["s0"].train, kernel.clone_with_theta(found)).predict(x, return_std=True)
    assert run.predict(x, "s0").mean == pytest.approx(mean, abs=1e-4)
    assert run.predict(x, "s0").std == pytest.approx(std, abs=1e-4)


def test_fedlocs_model_uncertainty_falls_with_ten_times_the_data():
    x = waves(100)["s0"].train.x
    few, many = (fq.train(waves(n, n), FedLoc(), rounds=8).predict(x, "s1") for n in (15, 150))
    assert many.epistemic.mean() < few.epistemic.mean() / 3


def test_a_large_site_uses_a_subset():
    run = fq.train(waves(20_000), FedLoc(max_rows=50, global_model=False), rounds=2)
    assert np.isfinite(run.predict([[0.0, 0.0]], "s0").std).all()
    assert len(run.kept["s0"]["state"]["y"]) == 50


@pytest.mark.parametrize("method", [PFedGP(), FedLoc()], ids=lambda method: method.about.name)
def test_kept_rows_are_in_no_saved_model_and_can_be_given_back(method, tmp_path):
    classifies = isinstance(method, PFedGP)
    fed = random_federation((70, 100), test=0.2) if classifies else waves(70, 100, test=0.2)
    model, x = fq.train(fed, method, rounds=2), fed["s0"].test.x
    if classifies:
        model = fq.calibrate(model, fed, fq.conformal.FCP(alpha=0.3))
    expected = vars(model.predict(x, "s0"))
    sizes = {len(site.train) for site in fed.sites.values()}
    assert not any(sizes & set(np.shape(value)) for _, value in entries(model.pack()[1]))
    model.save(tmp_path)
    loaded = fq.load(tmp_path)
    assert fq.evaluate(loaded, fed).equals(fq.evaluate(model, fed))
    with pytest.raises(ValueError, match="never saved"):
        loaded.predict(x, "s0")
    np.testing.assert_equal(vars(loaded.predict(x)), vars(model.predict(x)))
    at_home = loaded.with_rows({"s0": fed["s0"].train})
    np.testing.assert_equal(vars(at_home.predict(x, "s0")), expected)
