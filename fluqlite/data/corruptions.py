"""Controlled changes to a federation's rows. Each returns a new federation. Simulation only."""

from dataclasses import replace

from fluqlite.data.federation import Federation
from fluqlite.data.rows import Rows
from fluqlite.data.splits import SPLITS, SiteData


def hold_out_class(federation: Federation, label: int | str) -> tuple[Federation, SiteData]:
    """Take one class out of a federation, to serve as something that the model has never seen.

    Args:
        federation: The sites, with at least three classes.
        label: The class's name or number.

    Returns:
        The federation without it, in which later classes move down by one and a site with nothing
        left to train on is dropped; and the class's rows from all sites, in their four splits.
    """
    classes = federation.schema.classes
    if len(classes) < 3:
        raise ValueError("Holding a class out needs at least three classes.")
    if label not in classes and label not in range(len(classes)):
        raise ValueError(f"There is no class {label!r}. The classes are {list(classes)}.")
    held = classes.index(label) if isinstance(label, str) else int(label)

    def without(rows: Rows) -> Rows:
        kept = rows.take(rows.y != held)
        return replace(kept, y=kept.y - (kept.y > held))

    sites = {
        name: SiteData(*(without(site[split]) for split in SPLITS))
        for name, site in federation.sites.items()
        if (site.train.y != held).any()
    }
    rest = replace(
        federation,
        sites=sites,
        schema=replace(federation.schema, classes=classes[:held] + classes[held + 1 :]),
        public=federation.public and without(federation.public),
    )
    return rest, SiteData(*(rows.take(rows.y == held) for rows in map(federation.pooled, SPLITS)))
