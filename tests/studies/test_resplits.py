import numpy as np
import pytest

import fluqlite as fq
from fluqlite.studies.resplits import dealt, resplit, summary, swapped_within_classes, together
from tests.conformal.beds import calibrated_model


def test_resplits_cover_at_the_exact_rate_of_split_conformal():
    rng = np.random.default_rng(0)
    held = {"a": calibrated_model(rng, 38), "b": calibrated_model(rng, 41, sharpness=1)}
    splits = resplit({"local": fq.conformal.Local(exact=True)}, held, 300)
    table = summary(splits).loc["local"]
    for site, expected in (("a", 18 / 20), ("b", 19 / 21)):
        assert table["coverage"][site] == pytest.approx(
            expected, abs=3 * table["coverage_se"][site]
        )
    mixture = (19 * table["set_size"]["a"] + 21 * table["set_size"]["b"]) / 40
    assert table["set_size"]["overall"] == pytest.approx(mixture)


def test_dealing_again_keeps_every_patient_with_their_label():
    rng = np.random.default_rng(0)
    held = {"a": calibrated_model(rng, 30), "b": calibrated_model(rng, 50)}
    swapped = swapped_within_classes(held, rng)
    for again in (swapped, dealt(held, 5, fq.Dirichlet(0.5), rng)):
        before, after = (np.unique(np.column_stack(together(h)), axis=0) for h in (held, again))
        np.testing.assert_array_equal(before, after)
    assert (swapped["a"][1] == held["a"][1]).all()
    assert (swapped["a"][0] != held["a"][0]).any()
