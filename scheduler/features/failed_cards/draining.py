"""`--drain-failed-cards`. Disruption budgets hold, and a card that recovers in time keeps its pods."""

import asyncio
from functools import partial

from kube._backoff import Backoff
from kube._errands import Errands
from kube.api import Api
from kube.eviction import evict
from placement.ledger.feed import Listener
from placement.state.node import Inventory
from placement.state.occupants import Occupant
from placement.steps import Steps
from protocol.devices import Device
from protocol.objects import Metadata
from scheduler.line.features import Feature, Parts
from scheduler.line.pacing import paced


def drain_failed_cards(parts: Parts) -> Feature:
    if not parts.settings.drain_failed_cards:
        return Feature()
    drainer = Drainer(parts)
    return Feature(listeners=[drainer], duties=[drainer.run])


class Drainer(Listener):
    def __init__(self, parts: Parts) -> None:
        self._ledger = parts.ledger
        self._events = parts.events
        self._timings = parts.settings.timings
        self._broken_since: dict[str, dict[str, float]] = {}
        """By node and card."""

    def inventory_read(self, name: str, before: Inventory, now: Inventory) -> None:
        known, now_s = self._broken_since.pop(name, {}), self._ledger.clock()
        if broken := {device.id: known.get(device.id, now_s) for device in now.devices if device.is_broken}:
            self._broken_since[name] = broken

    async def run(self, api: Api) -> None:
        retry_s = self._timings.retry_s
        async with Errands(Backoff(first_s=retry_s, longest_s=10 * retry_s), clock=self._ledger.clock) as errands:
            while True:
                await asyncio.sleep(retry_s)
                stranded = await paced(self._finding_stranded())
                errands.keep_only(stranded)
                for uid, pod in stranded.items():
                    what = f"evict pod {pod.pod} from a failed card"
                    errands.offer(uid, partial(self._evict, api, pod), lane=pod.as_victim().namespace, what=what)

    def _finding_stranded(self) -> Steps[dict[str, Occupant]]:
        stranded: dict[str, Occupant] = {}
        for name in list(self._broken_since):
            stranded |= {pod.uid: pod for pod in self._ledger.occupants_on(name) if self._failed_card_of(pod)}
            yield
        return stranded

    def _failed_card_of(self, pod: Occupant) -> Device | None:
        node = self._ledger.nodes.get(pod.node)
        if node is None or pod.booking is None or pod.is_leaving:
            return None
        for card_id, since_s in self._broken_since.get(pod.node, {}).items():
            if card_id in pod.booking.loads and self._ledger.clock() - since_s >= self._timings.failed_for_s:
                return node.inventory.device(card_id)
        return None

    async def _evict(self, api: Api, pod: Occupant) -> None:
        """Raises ApiError, also while a disruption budget allows none."""
        if card := self._failed_card_of(pod):  # It may have recovered while this waited for its turn.
            victim = pod.as_victim()
            await evict(api, victim)
            message = f"evicted, because its card {card.id} on node {pod.node} has failed: {card.fault}"
            self._events.emit(Metadata(victim.name, victim.namespace, pod.uid), "CardDrained", message, warning=True)
