from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import log_loss
from torch import nn

import fluqlite as fq
from tests.beds import ALL_TRAIN, random_federation, random_sites

X = np.random.default_rng(1).normal(size=(20, 5))


def with_batch_norm():
    return nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Linear(4, 3))


class Squeezing(nn.Linear):
    def forward(self, x):
        return super().forward(x).squeeze()


@pytest.mark.parametrize("model", [None, with_batch_norm, lambda: Squeezing(5, 3)])
def test_awkward_sites_train_and_classes_keep_their_numbers(model):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(33, 5))
    sites = {
        "column labels": (x, np.where(x[:, :1] > 0, 2, 0)),
        "one row": (x[:1] + 1, [2]),
        "one class": (np.abs(x[:9]), [2] * 9),
    }
    federation = fq.Federation.from_arrays(sites, **ALL_TRAIN)
    run = fq.train(federation, fq.FedAvg(), model=model, local=fq.LocalTraining(5, lr=0.03))
    assert run.predict(x).probs.shape == (33, 3)
    assert np.mean(run.predict(x).labels == np.where(x[:, 0] > 0, 2, 0)) > 0.85
    assert run.predict(x[:1]).probs.shape == (1, 3)


@dataclass(frozen=True)
class Poisoned(fq.FedAvg):
    value: float = 0.0

    async def update(self, site, message):
        reply = await super().update(site, message)
        if (site.name, site.round) == ("s1", 2):
            reply["parameters"][3] = self.value
        return reply


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_reply_that_is_not_finite_names_the_site_and_round(value):
    with pytest.raises(FloatingPointError, match=r"'s1'.*'parameters' in round 2"):
        fq.train(random_federation(), Poisoned(value), rounds=3)


def test_one_diverging_site_does_not_reach_the_others_in_its_stack():
    sites = random_sites()
    sites["s1"] = np.sign(sites["s1"][0]) * 3e38, sites["s1"][1]
    with pytest.raises(FloatingPointError, match="'s1'"):
        fq.train(fq.Federation.from_arrays(sites), fq.FedAvg(), standardize=False)


def test_seeds_in_one_batch_equal_seeds_one_by_one():
    federation, options = random_federation(), {"model": fq.models.MLP((8,), 0.2), "rounds": 3}
    batch = fq.train(federation, fq.Scaffold(), seed=[4, 2], sites_per_round=2, **options)
    for seed, run in zip([4, 2], batch, strict=True):
        alone = fq.train(federation, fq.Scaffold(), seed=seed, sites_per_round=2, **options)
        np.testing.assert_allclose(run.predict(X).probs, alone.predict(X).probs, atol=1e-5)
    assert not np.allclose(batch[0].predict(X).probs, batch[1].predict(X).probs, atol=1e-3)


def updates_per_site(run):
    return run.ledger.table().query("step == 'update' and entry == 'rows'")["messages"]


def test_participation_and_drop_out_set_how_often_sites_train():
    federation, model = random_federation([8] * 10), fq.models.LogisticRegression()
    partial = fq.train(federation, fq.FedAvg(), model=model, rounds=100, sites_per_round=3)
    assert updates_per_site(partial).sum() == 300
    assert updates_per_site(partial).between(15, 45).all()
    flaky = fq.train(federation, fq.FedAvg(), model=model, rounds=100, site_dropout=0.25)
    assert abs(updates_per_site(flaky).sum() - 750) < 4 * np.sqrt(1000 * 0.25 * 0.75)


def test_a_round_that_no_site_answers_is_skipped():
    federation = random_federation([40])
    run = fq.train(federation, fq.FedAdam(), rounds=3, site_dropout=0.9999)
    untrained = fq.train(federation, fq.FedAdam(), rounds=0)
    np.testing.assert_array_equal(run.predict(X).probs, untrained.predict(X).probs)


def test_the_ledger_counts_every_byte():
    run = fq.train(random_federation(), fq.FedAvg(), model=fq.models.LogisticRegression(), rounds=7)
    weights, moments = 4 * (5 * 3 + 3), 8 * 3 * 5
    totals = run.ledger.bytes_per_site()
    assert totals["sent"].tolist() == [moments + 16 + 7 * (weights + 8)] * 3
    assert totals["received"].tolist() == [8 + 8 * (2 * 5 + 2) + 7 * weights] * 3


def test_history_scores_validation_rows_and_changes_nothing():
    federation = random_federation(validation=0.3)
    run = fq.train(federation, fq.FineTuning(), rounds=4, validate_every=2)
    silent = fq.train(federation, fq.FineTuning(), rounds=4)
    np.testing.assert_array_equal(run.predict(X, "s0").probs, silent.predict(X, "s0").probs)
    rows, last = federation["s0"].validation, run.history.query("round == 4 and site == 's0'")
    expected = log_loss(rows.y, run.predict(rows.x, "s0").probs, labels=range(3))
    assert last["loss"].item() == pytest.approx(expected)
    assert run.history["round"].tolist() == [2, 2, 2, 4, 4, 4]


def test_only_training_rows_shape_the_model():
    federation = random_federation(validation=0.2, calibration=0.2, test=0.2)
    before = fq.train(federation, fq.FedAvg(), rounds=2).predict(X).probs
    for site in federation.sites.values():
        for rows in (site.validation, site.calibration, site.test):
            rows.x[:] = 99
    after = fq.train(federation, fq.FedAvg(), rounds=2).predict(X).probs
    np.testing.assert_array_equal(before, after)


def test_regression_predicts_in_the_targets_units():
    x = np.random.default_rng(0).normal(50, 10, size=(400, 2))
    y = 1000 + 30 * x[:, 0]
    federation = fq.Federation.from_pooled(x, y, sites=3, task="regression")
    model, local = fq.models.LogisticRegression(), fq.LocalTraining(epochs=3, lr=0.05)
    run = fq.train(federation, fq.FedAvg(), model=model, local=local)
    np.testing.assert_allclose(run.predict(x).mean, y, rtol=1e-3)


def test_data_frames_are_matched_by_column_name():
    frames = {n: (pd.DataFrame(x, columns=[*"abcde"]), y) for n, (x, y) in random_sites().items()}
    run = fq.train(fq.Federation.from_arrays(frames), fq.FedAvg(), rounds=2)
    new = pd.DataFrame(X, columns=[*"abcde"])
    np.testing.assert_allclose(run.predict(new[[*"edcba"]]).probs, run.predict(X).probs)
    with pytest.raises(ValueError, match=r"lacks the columns \['c'\]"):
        run.predict(new.drop(columns="c"))


def test_an_unknown_site_gets_the_global_model_and_a_warning():
    run = fq.train(random_federation(), fq.FineTuning(), rounds=1)
    with pytest.warns(UserWarning, match="'s9'.*global model"):
        np.testing.assert_array_equal(run.predict(X, "s9").probs, run.predict(X).probs)


def test_the_callers_module_and_thread_count_are_left_alone():
    module, threads = nn.Sequential(nn.Linear(5, 3), nn.Dropout()), torch.get_num_threads()
    before = module[0].weight.clone()
    fq.train(random_federation(), fq.FedAvg(), model=lambda: module, rounds=1, workers=threads + 1)
    assert torch.equal(module[0].weight, before)
    assert type(module[1]) is nn.Dropout
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(("progress", "shown"), [(True, True), (None, False), (False, False)])
def test_the_progress_bar_stays_out_of_logs_unless_asked_for(progress, shown, capsys):
    fq.train(random_federation(), fq.FedAvg(), rounds=2, progress=progress)
    assert ("FedAvg" in capsys.readouterr().err) == shown


@dataclass(frozen=True)
class Distilling(fq.FedAvg):
    needs_public = True
    tasks = ("classification",)

    async def round(self, server, state):
        return (await server.fit(state)).weights


def test_a_method_that_needs_public_rows_trains_on_them_or_refuses():
    with pytest.raises(ValueError, match="needs public rows"):
        fq.train(random_federation(), Distilling())
    federation = random_federation(public=0.5)
    run = fq.train(federation, Distilling(), local=fq.LocalTraining(5))
    assert fq.metrics.accuracy(run.predict(federation.public.x).probs, federation.public.y) > 0.7


def test_an_unsupported_task_is_refused():
    federation = fq.Federation.from_arrays(random_sites(), task="regression", public=0.2)
    with pytest.raises(ValueError, match="supports classification, not regression"):
        fq.train(federation, Distilling())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rounds": -1}, "rounds"),
        ({"seed": [1, 1]}, "seed"),
        ({"seed": None}, "seed"),
        ({"sites_per_round": 4}, "3 sites"),
        ({"site_dropout": 1}, "site_dropout"),
        ({"workers": 0}, "workers"),
        ({"device": "abacus"}, "abacus"),
        ({"local": {"lr": 1}}, "LocalTraining"),
        ({"model": nn.Linear(5, 3)}, "lambda: module"),
        ({"model": fq.models.MLP}, "brackets"),
        ({"model": fq.models.SmallCNN()}, "needs images"),
        ({"model": lambda: nn.Linear(4, 3)}, r"inputs of shape \(5,\)"),
        ({"model": lambda: nn.Linear(5, 2)}, r"needs \(2, 3\)"),
        ({"model": lambda: nn.Sequential(nn.Linear(5, 3), nn.Softmax(1))}, "logits"),
    ],
)
def test_bad_arguments_name_their_cause(options, cause):
    with pytest.raises((ValueError, TypeError), match=cause):
        fq.train(random_federation(), fq.FedAvg(), **options)
