"""The answer to /prioritize."""

from collections.abc import Iterable
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from placement.search.finder import Standings
from scheduler import wire


def host_priorities(names: Iterable[str], standings: Standings | None) -> list[wire.HostPriority]:
    """The node that the policy likes best gets the highest score, and the one that it likes least gets 0."""
    scores: dict[str, int] = {}
    if standings and standings.names:
        merits = _merits(standings)
        leads = merits - merits.min()
        whole = np.rint(wire.MAX_SCORE * leads / (leads.max() or 1.0)).astype(np.int64)
        scores = dict(zip(standings.names, whole.tolist(), strict=True))
    distinct = dict.fromkeys(names)
    return list(map(wire.HostPriority, distinct, map(scores.get, distinct, repeat(0))))


def _merits(standings: Standings) -> NDArray[np.float64]:
    """Higher is better. The nodes whose cards can be closest lead all others."""
    merits = -standings.scores
    is_nearest = standings.least_distances == standings.least_distances.min()
    if not is_nearest.all():
        merits[is_nearest] += 2 * np.ptp(merits) or 1.0
    return merits
