import pytest

import fluqlite as fq
from fluqlite.catalogue import procedures


@pytest.mark.filterwarnings("ignore::fluqlite.conformal.TooFewScores")
@pytest.mark.parametrize("cls", procedures(), ids=lambda cls: cls.about.name)
def test_every_registered_method_conforms(cls):
    fq.testing.check(cls())


def test_the_methods_table_is_complete_and_names_are_unique():
    table = fq.methods()
    assert table["name"].is_unique
    assert {"fedavg", "fcp", "temperature"} <= set(table["name"])
    assert (table[["family", "status", "sends"]] != "").all().all()
