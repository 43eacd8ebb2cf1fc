"""One pod's verdicts on many nodes, and their words: short enough for the pod's event."""

from collections.abc import Mapping

import numpy as np

from placement.search.table import Columns, Mask
from placement.search.verdicts import Verdict
from placement.steps import Steps
from protocol.refusals import Reason, Refusal

_OPEN, _UNEXPLAINED, _FITS, _FIRST_REFUSAL = range(4)


class Findings:
    """The arrays are by *place*, in the order of the names."""

    def __init__(self, names: list[str], *, most_explained: int) -> None:
        self.most_explained = most_explained
        self._names = np.fromiter(names, dtype=object, count=len(names))
        self._ids = np.full(len(names), _OPEN, dtype=np.intp)
        self._id_of: dict[Refusal, int] = {}
        self._is_in_a_group = np.zeros(len(names), dtype=np.bool_)
        self._has_own_figures = np.zeros(len(names), dtype=np.bool_)

    @property
    def is_open(self) -> Mask:
        """Not judged yet."""
        return np.equal(self._ids, _OPEN)

    @property
    def fits(self) -> Mask:
        return np.equal(self._ids, _FITS)

    @property
    def is_judged_alone(self) -> Mask:
        """Or still to be."""
        return ~self._is_in_a_group

    def not_refused(self) -> set[str]:
        return set(self._names[self.is_open | self.fits].tolist())

    def last_by_name(self, places: Columns) -> int:
        names = self._names[places].tolist()
        return int(places[names.index(max(names))])

    def put(self, places: Columns | int, verdict: Verdict) -> None:
        self._ids[places] = self._id(verdict)
        self._has_own_figures[places] = True

    def put_by_key(self, places: Columns, keys: Columns, verdicts: Mapping[int, Verdict]) -> None:
        """For open places. Those whose key has no verdict stay open."""
        if verdicts:
            id_by_key = np.full(keys.max() + 1, _OPEN, dtype=np.intp)
            id_by_key[list(verdicts)] = [self._id(verdict) for verdict in verdicts.values()]
            self._ids[places] = np.where(keys >= 0, id_by_key[keys], _OPEN)
            self._has_own_figures[places] = True

    def put_alike(self, places: Columns, refusal: Refusal, *, best: int) -> None:
        """The refusal is that of the best of them."""
        self._ids[places] = self._id(refusal)
        self._is_in_a_group[places] = True
        self._has_own_figures[places] = places == best

    def leave_unexplained(self, places: Columns) -> None:
        self._ids[places] = _UNEXPLAINED

    def forget(self, is_stale: Mask) -> None:
        """A group goes with its best node, whose figures it has."""
        if (bests := is_stale & self._is_in_a_group & self._has_own_figures).any():
            is_stale = is_stale | (self._is_in_a_group & np.isin(self._ids, self._ids[bests]))
        self._ids[is_stale] = _OPEN
        self._is_in_a_group[is_stale] = False

    def messages(self) -> Steps[dict[str, str]]:
        """One for each node that is refused. Nodes with one cause share one, which has the figures of the best of them.

        kube-scheduler counts equal messages, and cuts the event at 1,024 bytes.
        """
        texts = np.empty(_FIRST_REFUSAL + len(self._id_of), dtype=object)
        texts[_UNEXPLAINED] = f"NodeNotExplained: no room either; the {self.most_explained} emptiest are explained"
        for alike in self._by_cause():
            texts[list(alike.values())] = self._message_of(alike)
            yield
        is_refused = ~(self.is_open | self.fits)
        return dict(zip(self._names[is_refused].tolist(), texts[self._ids[is_refused]].tolist(), strict=True))

    def _by_cause(self) -> list[dict[Refusal, int]]:
        is_used = np.bincount(self._ids, minlength=_FIRST_REFUSAL + len(self._id_of)).tolist()
        causes: dict[tuple[Reason, str], dict[Refusal, int]] = {}
        for refusal, refusal_id in self._id_of.items():
            if is_used[refusal_id]:
                causes.setdefault((refusal.reason, refusal.detail), {})[refusal] = refusal_id
        return list(causes.values())

    def _message_of(self, alike: Mapping[Refusal, int]) -> str:
        nearness = max(refusal.nearness for refusal in alike)
        nearest = {refusal_id: refusal for refusal, refusal_id in alike.items() if refusal.nearness == nearness}
        best = self.last_by_name(np.flatnonzero(self._has_own_figures & np.isin(self._ids, list(nearest))))
        refusal = nearest[int(self._ids[best])]
        return str(refusal) if refusal.reason is Reason.NODE_UNREGISTERED else f"{refusal} ({self._names[best]})"

    def _id(self, verdict: Verdict) -> int:
        if verdict is None:
            return _FITS
        return self._id_of.setdefault(verdict, _FIRST_REFUSAL + len(self._id_of))
