"""From rates to card-seconds. Only the nodes that have changed are looked at again."""

from collections import Counter
from typing import NamedTuple

from placement.ledger.ledger import Ledger
from placement.steps import Steps
from protocol.codecs.usage import NO_FIGURES, Figures, Payer, Totals, add_to
from protocol.moments import next_midnight_s
from protocol.queues.cards import is_card
from scheduler.features.usage.tenants import Tenants

_NOISE = 1e-9  # What sums of fractions leave behind.


class Stretch(NamedTuple):
    """Within one day. Times are in seconds since 1970."""

    start_s: float
    end_s: float
    totals: Totals


class Meter:
    def __init__(self, ledger: Ledger, tenants: Tenants, *, now_s: float) -> None:
        """It counts from `now_s`, once it has been through `starting`."""
        self.began_s = now_s
        self._ledger = ledger
        self._tenants = tenants
        self._by_node: dict[str, tuple[tuple[Payer, Figures], ...]] = {}
        self._rates: Totals = {}
        self._payers: dict[Payer, Payer] = {}
        self._corrections: Totals = {}
        """For the time of this stretch before each change of a rate."""

    def starting(self) -> Steps[None]:
        self._tenants.changed_nodes = set(self._ledger.nodes)
        yield from self.updating(self.began_s)

    def updating(self, now_s: float) -> Steps[None]:
        changed, self._tenants.changed_nodes = self._tenants.changed_nodes, set()
        for name in changed:
            yield
            before, now = dict(self._by_node.pop(name, ())), self._rates_on(name)
            if now:
                self._by_node[name] = tuple((self._payers.setdefault(key, key), rate) for key, rate in now.items())
            for payer in before.keys() | now.keys():
                old, new = before.get(payer, NO_FIGURES), now.get(payer, NO_FIGURES)
                if old != new:
                    change = [(payer, new.plus(old, -1))]
                    add_to(self._rates, change)
                    add_to(self._corrections, change, -max(now_s - self.began_s, 0))

    def taking(self, now_s: float) -> Steps[list[Stretch]]:
        """What has been counted since the last time."""
        start_s, totals = self.began_s, {}
        if now_s <= start_s:
            return []
        for payer, rate in self._rates.items():
            yield
            figures = self._corrections.get(payer, NO_FIGURES).plus(rate, now_s - start_s)
            if figures.billed > _NOISE:
                totals[payer] = figures._replace(borrowed=figures.booked * self._borrowed_part(payer))
        self._rates = {payer: rate for payer, rate in self._rates.items() if rate.billed > _NOISE}
        self._payers = {payer: payer for payer in self._rates}
        self.began_s, self._corrections = now_s, {}
        stretches = []
        for from_s, to_s in _by_day(start_s, now_s):
            stretches.append(Stretch(from_s, to_s, {}))
            add_to(stretches[-1].totals, totals.items(), (to_s - from_s) / (now_s - start_s))
        return stretches

    def looking_back(self, start_s: float, end_s: float) -> Steps[list[Stretch]]:
        """For a time that nobody has counted: what the pods that run now have held of it, each from its start."""
        by_start: dict[float, Totals] = {start_s: {}}
        for name in list(self._ledger.nodes):
            yield
            add_to(by_start[start_s], self._cards_on(name).items())
            for rate in self._tenants.rates_on(name):
                add_to(by_start.setdefault(max(rate.tenant.started_s, start_s), {}), [(rate.payer, rate.figures)])
        stretches = [Stretch(from_s, to_s, {}) for from_s, to_s in _by_day(start_s, end_s)]
        for stretch in stretches:
            for started_s, rates in by_start.items():
                yield
                if started_s < stretch.end_s:
                    add_to(stretch.totals, rates.items(), stretch.end_s - max(started_s, stretch.start_s))
        return stretches

    def _rates_on(self, name: str) -> Totals:
        rates = self._cards_on(name)
        add_to(rates, ((rate.payer, rate.figures) for rate in self._tenants.rates_on(name)))
        return rates

    def _cards_on(self, name: str) -> Totals:
        node = self._ledger.nodes.get(name)
        models = Counter(each.kind.model for each in (node.inventory.devices if node else ()) if is_card(each.kind))
        return {Payer("", "", model): Figures(billed=count) for model, count in models.items()}

    def _borrowed_part(self, payer: Payer) -> float:
        """As it is at the end of the stretch."""
        queues = self._ledger.queues
        team = queues.teams.get(payer.queue)
        if team is None or queues.config is None:
            return 0.0
        pool = queues.config.pool_of(payer.model)
        return team.borrowed(pool) / (team.held[pool] or 1)


def _by_day(start_s: float, end_s: float) -> list[tuple[float, float]]:
    spans = []
    while start_s < end_s:
        spans.append((start_s, min(next_midnight_s(start_s), end_s)))
        start_s = spans[-1][1]
    return spans
