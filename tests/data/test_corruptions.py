import numpy as np
import pytest

import fluqlite as fq
from fluqlite.data.splits import SPLITS
from tests.beds import random_federation


def test_a_held_out_class_leaves_every_split_and_the_other_classes_keep_their_names():
    federation = random_federation(classes=4, public=0.1)
    rest, unseen = fq.sources.hold_out_class(federation, "1")
    assert rest.schema.classes == ("0", "2", "3")
    assert len(rest.public) == (federation.public.y != 1).sum()
    for split in SPLITS:
        assert rest.class_counts(split).equals(federation.class_counts(split).drop(columns="1"))
        rows = federation.pooled(split)
        np.testing.assert_array_equal(unseen[split].x, rows.x[rows.y == 1])
    with pytest.raises(ValueError, match="no class 4"):
        fq.sources.hold_out_class(federation, 4)
    with pytest.raises(ValueError, match="three classes"):
        fq.sources.hold_out_class(random_federation(classes=2), 0)
