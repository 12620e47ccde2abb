import numpy as np
import pytest

import fluqlite as fq


@pytest.mark.parametrize(
    "method", [fq.bayes.FedEP(), fq.bayes.FederatedSGLD(), fq.bayes.PFedBayes()]
)
def test_a_regressions_default_spread_is_that_of_its_noise(method):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1500, 2))
    y = 100 + 30 * x[:, 0] + rng.normal(0, 10, 1500)
    federation = fq.Federation.from_pooled(x, y, sites=3, task="regression")
    run = fq.train(federation, method, model=fq.models.LogisticRegression())
    assert run.predict(x, "site-1").std.mean() == pytest.approx(10, rel=0.2)
