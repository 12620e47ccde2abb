"""Whom a guarantee covers."""

from enum import StrEnum


class Scope(StrEnum):
    """The patients for whom a threshold is known to give the chosen coverage."""

    SITE = "site"
    CLUSTER = "cluster"
    MIXTURE = "mixture"
    IF_ALIKE = "if alike"
    TARGET = "target"
    APPROXIMATE = "approximate"
    TRIVIAL = "trivial"
    NONE = "none"

    @property
    def meaning(self) -> str:
        """One sentence for a report."""
        return _MEANINGS[self]


_MEANINGS = {
    Scope.SITE: "Holds at this site, whatever the other sites are like.",
    Scope.CLUSTER: "Holds for this site's cluster as a whole, and need not hold at the site.",
    Scope.MIXTURE: "Holds for all the sites as a whole, and need not hold at any one.",
    Scope.IF_ALIKE: "Holds only if such patients' scores are alike at all sites.",
    Scope.TARGET: "Holds for the target population, if the given density ratio is right.",
    Scope.APPROXIMATE: "Rests on estimates, and has no finite-sample guarantee.",
    Scope.TRIVIAL: "Holds only because the threshold is infinite and rules nothing out.",
    Scope.NONE: "Nothing is guaranteed.",
}
