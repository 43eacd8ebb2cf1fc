"""Kueue's topology mode admits a pod only where allocatable lists every resource that it asks for."""

import asyncio
from collections.abc import Mapping
from functools import partial

import msgspec

from kube._backoff import Backoff
from kube._errands import Errands
from kube.api import Api, node_path
from kube.waiting import wait_for_change
from placement.ledger.feed import Listener
from placement.state.node import Inventory
from placement.state.shares import share_totals
from protocol.objects import Node
from protocol.quantity import whole_quantity
from scheduler.line.features import Feature, Parts


def advertising(parts: Parts) -> Feature:
    if not parts.settings.advertise_shares:
        return Feature()
    advertiser = Advertiser(parts)
    return Feature(listeners=[advertiser], duties=[advertiser.run])


class Advertiser(Listener):
    """It writes the capacity too, from which the kubelet works allocatable out."""

    def __init__(self, parts: Parts) -> None:
        self._families = parts.settings.families
        self._retry_s = parts.settings.timings.retry_s
        all_names = [family.names for family in self._families.values()]
        self._resources = {
            each for names in all_names for each in (names.memory_resource, names.cores_resource) if each
        }
        self._shown: dict[str, dict[str, int | None]] = {}
        self._unwritten: dict[str, Mapping[str, int]] = {}
        self._news = asyncio.Event()

    def node_seen(self, node: Node) -> None:
        capacity = node.status.capacity
        self._shown[node.metadata.name] = {
            key: whole_quantity(capacity[key]) for key in self._resources & set(capacity)
        }

    def inventory_read(self, name: str, before: Inventory, now: Inventory) -> None:
        totals = share_totals(now, self._families)
        if totals.items() <= self._shown.get(name, {}).items():
            self._unwritten.pop(name, None)
        else:
            self._unwritten[name] = totals
            self._news.set()

    def node_gone(self, name: str) -> None:
        self._shown.pop(name, None)
        self._unwritten.pop(name, None)

    async def run(self, api: Api) -> None:
        async with Errands(Backoff(first_s=self._retry_s)) as errands:
            while True:
                errands.keep_only(self._unwritten)
                for name in self._unwritten:
                    errands.offer(
                        name, partial(self._write, api, name), lane="", what=f"advertise the shares of {name}"
                    )
                await wait_for_change(self._news, at_most_s=self._retry_s)

    async def _write(self, api: Api, name: str) -> None:
        """Raises ApiError."""
        if totals := self._unwritten.get(name):
            amounts = {resource: str(total) for resource, total in totals.items()}
            await api.patch(
                f"{node_path(name)}/status", {"status": {"capacity": amounts, "allocatable": amounts}}, msgspec.Raw
            )
            if self._unwritten.get(name) is totals:
                del self._unwritten[name]
