import numpy as np
from pytest import approx

import fluqlite as fq
from fluqlite.studies import site_calibration, unfamiliar_images
from tests.beds import random_federation


def test_the_recipes_are_the_best_of_their_stored_searches():
    search = fq.studies.results("site_calibration").query("split == 'validation'")
    assert search.groupby("remedy")["excess"].mean().idxmin() == site_calibration.RECIPE
    search = fq.studies.results("unfamiliar_images").query("split == 'validation'")
    means = search.query("problem == 'blood'").groupby("score")["auroc"].mean()
    assert means.idxmax() == unfamiliar_images.RECIPE


def test_cross_fitting_scores_every_validation_row_and_fits_on_each_once():
    federation, fitted_on = random_federation(validation=0.3), []
    run = fq.train(federation, fq.FedAvg(), rounds=1)

    def remedy(run, sites):
        fitted_on.append(sites.pooled("validation").x[:, 0])
        return run

    scores = site_calibration.cross_fitted(run, federation, remedy)
    expected = fq.evaluate(run, federation, "validation").drop("overall")
    assert scores["nll"] == approx(expected["nll"].mean())
    assert sorted(np.concatenate(fitted_on)) == sorted(federation.pooled("validation").x[:, 0])
