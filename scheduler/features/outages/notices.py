"""An event on each pod whose card has been withdrawn, or whose node's agent has stopped."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field

from kube.api import Api
from placement.ledger.feed import Listener
from placement.ledger.records import State
from placement.state.node import Inventory, NodeState
from placement.steps import Steps
from protocol.objects import Metadata
from protocol.refusals import Reason
from scheduler.line.features import Feature, Parts
from scheduler.line.pacing import paced


def outages(parts: Parts) -> Feature:
    notices = Notices(parts)
    return Feature(listeners=[notices], duties=[notices.run])


@dataclass
class _Outage:
    """Of one node. It ends when all of the node is well again."""

    agent_down_since: float | None = None
    told: set[tuple[str, str]] = field(default_factory=set)
    """The UID of a pod, and the card that it was told of."""


class Notices(Listener):
    def __init__(self, parts: Parts) -> None:
        self._ledger = parts.ledger
        self._events = parts.events
        self._timings = parts.settings.timings
        self._outages: dict[str, _Outage] = {}

    def inventory_read(self, name: str, before: Inventory, now: Inventory) -> None:
        is_agent_down = bool(_families_without_agent(now))
        if not is_agent_down and all(device.healthy for device in now.devices):
            self._outages.pop(name, None)
            return
        outage = self._outages.setdefault(name, _Outage())
        if not is_agent_down:
            outage.agent_down_since = None
        elif outage.agent_down_since is None:
            outage.agent_down_since = self._ledger.clock()

    async def run(self, api: Api) -> None:
        while True:
            await asyncio.sleep(self._timings.retry_s)
            await paced(self._telling())

    def _telling(self) -> Steps[None]:
        for name, outage in list(self._outages.items()):
            if node := self._ledger.nodes.get(name):
                self._tell_holders(node, outage)
            yield

    def _tell_holders(self, node: NodeState, outage: _Outage) -> None:
        told = set()
        for card_id, reason, message in self._troubles(node, outage):
            for uid, booking in node.bookings.items():
                if card_id not in booking.loads or self._ledger.state(uid) is not State.BOUND:
                    continue
                told.add((uid, card_id))
                if (uid, card_id) not in outage.told:
                    namespace, _, pod_name = booking.pod.partition("/")
                    self._events.emit(Metadata(pod_name, namespace, uid), reason, message, warning=True)
        outage.told = told

    def _troubles(self, node: NodeState, outage: _Outage) -> Iterator[tuple[str, str, str]]:
        """The id of a card, and the reason and message for its pods."""
        since = outage.agent_down_since
        is_down_for_long = since is not None and self._ledger.clock() - since >= self._timings.agent_restart_s
        unserved = _families_without_agent(node.inventory) if is_down_for_long else set()
        for device in node.inventory.devices:
            if device.kind.is_foreign:
                continue  # Nobody knows whose pod has the card that failed.
            if device.fault:
                yield device.id, "CardFailed", f"its card {device.id} on node {node.name} is withdrawn: {device.fault}"
            elif device.kind.family in unserved:
                message = f"the device plugin of node {node.name} has stopped, so nobody watches the pod's cards"
                yield device.id, "DevicePluginDown", message


def _families_without_agent(inventory: Inventory) -> set[str]:
    return {family for family, refusal in inventory.closed.items() if refusal.reason is Reason.NODE_PLUGIN_DOWN}
