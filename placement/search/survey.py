"""One pod's verdict on each node that it is offered, worked out in steps while the ledger moves on."""

from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import repeat
from typing import NamedTuple

import numpy as np

from placement.fit.fitter import Fitter
from placement.search.builds import Builds
from placement.search.finder import Finder
from placement.search.findings import Findings
from placement.search.likeness import groups
from placement.search.table import Columns, Mask
from placement.search.verdicts import Verdict, VerdictPass, Verdicts
from placement.state.quota import Allowance
from placement.steps import Steps
from protocol.refusals import Refusal

MAX_EXPLAINED_CLAIMS = 10_000

_NOT_IN_THE_TABLE = -1
_NO_STAMP = 0
_MOST_ROUNDS = 3


class Circumstances(NamedTuple):
    """What a verdict rests on, besides its node's devices."""

    allowances: Sequence[Allowance]
    short_of_host: Mapping[str, Refusal]
    """The nodes whose CPU or memory is held for others."""
    last_choices: Collection[str]


class Survey:
    """Each verdict has the stamp of its node, so `update` works only on what has changed since the last one.

    Run it in steps first. Run it again in the turn that decides, and the decision rests on nothing stale.
    The arrays are by *place*, in the order of the names.
    """

    def __init__(
        self,
        finder: Finder,
        builds: Builds,
        verdicts: Verdicts,
        fitter: Fitter,
        names: list[str],
        circumstances: Callable[[], Circumstances],
    ) -> None:
        self.findings = Findings(names, most_explained=MAX_EXPLAINED_CLAIMS // max(len(fitter.demand.claims), 1))
        self._finder = finder
        self._table = finder.table
        self._builds = builds
        self._fitter = fitter
        self._names = names
        self._look_around = circumstances
        self._circumstances = Circumstances((), {}, ())
        self._pass = VerdictPass(verdicts, fitter)
        self._stamps = np.zeros(len(names), dtype=np.int64)
        self._columns = np.zeros(0, dtype=np.intp)
        self._columns_as_of: int | None = None

    def update(self, *, until_one_fits: bool = False, only_explains: bool = False) -> Steps[None]:
        """Finds the nodes that fit, or the best of them. If there is none, it finds why.

        With `only_explains`, it looks for no node that fits among those that it leaves unexplained.
        """
        for _ in range(_MOST_ROUNDS):
            if not self._forget_what_has_changed():
                return
            yield from self._round(until_one_fits=until_one_fits, only_explains=only_explains)
            self._pass.keep()

    def fitting(self) -> list[str]:
        """In the order of the node policy. Last choices count only if no other node fits."""
        columns = self._columns[self.findings.fits]
        fits = self._mask_of(columns[columns != _NOT_IN_THE_TABLE])
        names = [self._table.names[column] for column in self._finder.by_score(self._fitter, fits).tolist()]
        last_choices = self._circumstances.last_choices
        return [name for name in names if name not in last_choices] or names

    def _forget_what_has_changed(self) -> bool:
        """Whether anything has."""
        table, is_first = self._table, self._columns_as_of is None
        if self._columns_as_of != table.columns_changed:
            self._columns_as_of = table.columns_changed
            columns = map(table.columns.get, self._names, repeat(_NOT_IN_THE_TABLE))
            self._columns = np.fromiter(columns, dtype=np.intp, count=len(self._names))
        stamps = np.where(self._columns == _NOT_IN_THE_TABLE, _NO_STAMP, table.stamps[self._columns])
        circumstances = self._look_around()
        has_changed = stamps != self._stamps
        if is_first or circumstances.allowances != self._circumstances.allowances:
            has_changed[:] = True
        self._stamps, self._circumstances = stamps, circumstances
        self.findings.forget(has_changed)
        return bool(has_changed.any())

    def _round(self, *, until_one_fits: bool, only_explains: bool) -> Steps[None]:
        findings = self.findings

        # 1. What needs no fit: a quota that is used up, nodes without cards, and what earlier pods have found.
        self._pass.start(self._circumstances.allowances)
        if self._pass.on_every_node:
            findings.put(np.flatnonzero(findings.is_open), self._pass.on_every_node)
            return
        unlisted = np.flatnonzero(findings.is_open & (self._columns == _NOT_IN_THE_TABLE))
        if len(unlisted):
            findings.put(unlisted, self._pass.on(self._names[unlisted[0]]))
        may_fit = np.append(self._table.possible(self._fitter, check_hosts=False), False)[self._columns]
        self._recall(may_fit)
        yield

        # 2. The nodes that the table does not rule out.
        if not only_explains:
            yield from self._judge_groups(findings.is_open & may_fit)
            if (findings.is_open & may_fit).any():
                yield from self._fit_best_first(may_fit, until_one_fits=until_one_fits)
            if findings.fits.any():
                return

        # 3. Why the rest do not fit.
        yield from self._judge_groups(findings.is_open)
        self._leave_the_fullest_unexplained()
        for place in np.flatnonzero(findings.is_open).tolist():
            yield
            findings.put(place, self._verdict_on(place, may_fit=bool(may_fit[place])))

    def _verdict_on(self, place: int, *, may_fit: bool) -> Verdict:
        name = self._names[place]
        return self._pass.on(name, may_fit=may_fit) or self._circumstances.short_of_host.get(name)

    def _recall(self, may_fit: Mask) -> None:
        table, short = self._table, self._circumstances.short_of_host
        is_asked = self.findings.is_open
        if short:
            is_asked &= ~np.isin(self._columns, [table.columns[name] for name in short])
        places = np.flatnonzero(is_asked)
        self.findings.put_by_key(places, *self._pass.recall(self._columns[places], may_fit=may_fit[places]))

    def _judge_groups(self, is_asked: Mask) -> Steps[None]:
        """Of nodes that refuse the pod for one cause, only the best is fitted. It stands for the others."""
        places, allowances = np.flatnonzero(is_asked), self._circumstances.allowances
        for alike in groups(self._table, self._builds, self._fitter, allowances, self._columns[places]):
            best = self.findings.last_by_name(places[alike.nearest])
            if refusal := self._pass.first_miss(self._names[best]):  # Else it has just gained room.
                self.findings.put_alike(places[alike.members], refusal, best=best)
            yield

    def _fit_best_first(self, may_fit: Mask, *, until_one_fits: bool) -> Steps[None]:
        """The best nodes are first to draw on the pass's budget of tries, as in the search that reserves."""
        findings = self.findings
        yield from self._finder.preparing(self._fitter)
        places = np.flatnonzero(may_fit & (findings.is_open | findings.fits))
        places = places[self._finder.order_of(self._fitter, self._columns[places], self._circumstances.last_choices)]
        fits = findings.fits[places]
        if until_one_fits and fits.any():
            places = places[: fits.argmax()]
        for place in places[findings.is_open[places]].tolist():
            yield
            verdict = self._verdict_on(place, may_fit=True)
            findings.put(place, verdict)
            if until_one_fits and verdict is None:
                return

    def _leave_the_fullest_unexplained(self) -> None:
        """So that a pod of many containers cannot keep a large cluster busy."""
        findings = self.findings
        places = np.flatnonzero(findings.is_judged_alone & ~findings.fits & (self._columns != _NOT_IN_THE_TABLE))
        if len(places) > findings.most_explained:
            emptiest_first = places[self._table.fullness[self._columns[places]].argsort(kind="stable")]
            findings.leave_unexplained(emptiest_first[findings.most_explained :])

    def _mask_of(self, columns: Columns) -> Mask:
        mask = np.zeros(len(self._table.names), dtype=np.bool_)
        mask[columns] = True
        return mask
