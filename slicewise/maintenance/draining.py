"""Evicting the pods of a cordoned card, as their disruption budgets allow, until it is empty."""

import asyncio
import time
from collections.abc import Callable

from kube.api import Api, ApiError
from kube.eviction import evict
from protocol import keys
from protocol.codecs.nomination import Victim
from protocol.codecs.shared_lock import lock_holders
from protocol.errors import InputError
from protocol.objects import Node, Pod
from protocol.text import comma_list
from slicewise.cluster.view import Cluster, following
from slicewise.terminal import counted

_ROUND_S = 0.5
_ASK_AGAIN_S = 2.0


def holders_of(cluster: Cluster, node_name: str, card_id: str) -> list[Pod]:
    state = cluster.ledger.nodes.get(node_name)
    bookings = state.bookings.items() if state else ()
    pods = [cluster.pods[uid] for uid, booking in bookings if card_id in booking.loads and uid in cluster.pods]
    return sorted(pods, key=lambda pod: pod.full_name)


class Drain:
    """It keeps nothing that a second run would need."""

    def __init__(self, api: Api, cluster: Cluster, cordoned: Node, card_id: str, say: Callable[[str], None]) -> None:
        """`cordoned` is the node as it was just after the cordon."""
        self._api = api
        self._settings = cluster.settings
        self._node_name = cordoned.metadata.name
        self._card_id = card_id
        self._say = say
        self._locked_at_cordon = set(lock_holders(cordoned.metadata.annotations))
        self._binds_end_by = time.monotonic() + cluster.settings.queue_timeout_s
        self._ask_again_at: dict[str, float] = {}
        self._states: dict[str, str] = {}
        """By the name of each pod that the card still waits for."""

    async def run(self, *, timeout_s: float) -> None:
        """Raises InputError and ApiError."""
        deadline = time.monotonic() + timeout_s
        watched = Cluster(self._settings)
        async with following(watched, self._api, self._node_name):
            while await self._round(watched) or await self._round(await self._read_anew()):
                if time.monotonic() > deadline:
                    pods = "; ".join(f"{name} {state}" for name, state in self._states.items())
                    cure = "The card stays cordoned; run this again"
                    raise InputError(f"not empty after {timeout_s:g} s: {pods}. {cure}")
                await asyncio.sleep(_ROUND_S)

    async def _read_anew(self) -> Cluster:
        """Watches may lag. This reads the node first, so a pod that has left its lock is listed if it was bound."""
        cluster = Cluster(self._settings)
        await cluster.load(self._api, self._node_name)
        return cluster

    async def _round(self, cluster: Cluster) -> bool:
        """Returns whether any pod is left."""
        states = dict.fromkeys(self._being_bound(cluster), "is being bound")
        for pod in holders_of(cluster, self._node_name, self._card_id):
            self._check_still_cordoned(cluster)
            states[pod.full_name] = await self._move_on(pod)
        self._tell_news(states)
        return bool(states)

    def _being_bound(self, cluster: Cluster) -> set[str]:
        """A bind that had the node's lock before the cordon may have chosen this card."""
        node = cluster.nodes.get(self._node_name)
        if node is None or time.monotonic() > self._binds_end_by:
            return set()
        still_locked = self._locked_at_cordon.intersection(lock_holders(node.metadata.annotations))
        return set(map(str, still_locked)) - {pod.full_name for pod in cluster.pods.values()}

    def _check_still_cordoned(self, cluster: Cluster) -> None:
        node = cluster.nodes.get(self._node_name)
        if node and self._card_id not in comma_list(node.metadata.annotations.get(keys.DEVICE_CORDON, "")):
            raise InputError("somebody has uncordoned the card, so no more pods are evicted")

    async def _move_on(self, pod: Pod) -> str:
        metadata = pod.metadata
        if metadata.deletion_timestamp:
            return "is stopping"
        if time.monotonic() < self._ask_again_at.get(metadata.uid, 0.0):
            return self._states.get(pod.full_name, "stays for now")
        try:
            await evict(self._api, Victim(metadata.namespace, metadata.name, metadata.uid))
        except ApiError as error:
            if error.is_final:
                raise InputError(f"cannot evict {pod.full_name}: {error}. The card stays cordoned") from None
            self._ask_again_at[metadata.uid] = time.monotonic() + _ASK_AGAIN_S
            return "waits for its disruption budget" if "disruption budget" in str(error) else f"stays for now: {error}"
        return "is stopping"

    def _tell_news(self, states: dict[str, str]) -> None:
        for name in sorted(self._states.keys() - states.keys()):
            self._say(f"{name} is off the card; {counted(len(states), 'pod')} left")
        for name, state in states.items():
            if state != self._states.get(name):
                self._say(f"{name} {state}")
        self._states = states
