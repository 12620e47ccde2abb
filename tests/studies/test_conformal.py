"""What the book says of the stored conformal results."""

import fluqlite as fq


def reaches_target(table):
    return table["coverage"] >= 0.9 - 3 * table["coverage_se"]


def test_under_label_skew_per_site_methods_cover_each_site_and_fcp_does_not():
    sites = fq.studies.results("conformal_label_skew").query("site != 'overall'")
    reached = reaches_target(sites).groupby(sites["method"]).all()
    assert reached[["local", "site and class"]].all()
    assert not reached[["FCP", "averaged"]].any()


def test_dp_fedcp_covers_each_site_with_sets_no_larger_than_local_ones():
    table = fq.studies.results("conformal_label_counts").set_index(["method", "seed", "site"])
    assert reaches_target(table.loc["DP-FedCP"]).all()
    assert (table["set_size"]["DP-FedCP"] <= 1.05 * table["set_size"]["local"]).all()


def test_rob_fcp_withstands_every_attack_among_alike_sites_but_not_among_skewed_ones():
    table = fq.studies.results("conformal_lying_sites").query("method == 'Rob-FCP'")
    assert table.query("sites == 'alike'")["coverage"].between(0.89, 0.92).all()
    assert (table.query("sites == 'skewed' and attack == 'coverage'")["coverage"] < 0.8).all()


def test_the_grid_adds_under_one_percent_to_the_sets_of_every_score():
    table = fq.studies.results("conformal_scores")
    assert (table["set_size"] / table["exact_set_size"]).between(1, 1.01).all()
