from dataclasses import replace

import numpy as np
import pytest

import fluqlite as fq
from fluqlite import bayes
from tests.bayes.known import G_MEAN, G_STD, moments, on_g
from tests.beds import bed_g, random_federation


def only(federation, *names):
    return replace(federation, sites={name: federation[name] for name in names})


@pytest.mark.parametrize(
    ("method", "local", "tolerance"),
    [
        (bayes.FedEP(prior_std=1), {"steps": 200, "lr": 0.1}, 0.005),
        (bayes.FOLA(prior_std=1), {"steps": 200, "lr": 0.1}, 0.005),
        (bayes.FederatedVI(prior_std=1, initial_std=0.5, exchanges=600), {"lr": 0.03}, 0.08),
        (bayes.Virtual(prior_std=1, private_std=0), {"steps": 900, "lr": 0.01}, 0.15),
    ],
    ids=lambda value: getattr(getattr(value, "about", None), "name", ""),
)
def test_one_site_after_the_other_equals_both_at_once(method, local, tolerance):
    first = on_g(method, only(bed_g(), "a"), **local)
    training = fq.LocalTraining(momentum=0, **local)
    second = fq.train(only(bed_g(), "b"), method, after=first, local=training, rounds=1)
    assert moments(second) == pytest.approx((G_MEAN, G_STD), abs=tolerance)


def test_a_saved_run_can_be_followed_and_keeps_its_scaling(tmp_path):
    federation = random_federation()
    fq.train(only(federation, "s0"), bayes.FedEP(), rounds=2).save(tmp_path / "first")
    first, x = fq.load(tmp_path / "first"), federation["s1"].train.x
    unchanged = fq.train(only(federation, "s1"), bayes.FedEP(), after=first, rounds=0, seed=3)
    np.testing.assert_allclose(unchanged.predict(x).probs, first.predict(x).probs, atol=1e-4)

    second = fq.train(only(federation, "s1"), bayes.FedEP(), after=first, rounds=2, seed=3)
    second.save(tmp_path / "second")
    loaded = fq.load(tmp_path / "second")
    np.testing.assert_array_equal(loaded.predict(x).probs, second.predict(x).probs)
    assert (second.fitted.shared["precision"] >= first.fitted.shared["precision"] - 1e-3).all()


def test_what_cannot_follow_is_refused(tmp_path):
    federation = random_federation()
    first, other = fq.train(federation, bayes.FedEP(), rounds=1, seed=[0, 1])
    with pytest.raises(ValueError, match="cannot go on"):
        fq.train(federation, bayes.FederatedSGLD(), after=first)
    with pytest.raises(TypeError, match="returned for FOLA"):
        fq.train(federation, bayes.FOLA(), after=first)
    with pytest.raises(ValueError, match="keeps its model"):
        fq.train(federation, bayes.FedEP(), after=first, model=fq.models.MLP((3,)))
    with pytest.raises(ValueError, match="differ in their shape"):
        fq.train(random_federation(shape=(4,)), bayes.FedEP(), after=first)
    fq.train(federation, bayes.FedEP(), after=first, rounds=1, checkpoint=tmp_path)
    with pytest.raises(ValueError, match="differs in: after"):
        fq.train(federation, bayes.FedEP(), after=other, rounds=2, checkpoint=tmp_path)
