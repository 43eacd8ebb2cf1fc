"""The bound pods as far as billing needs them, and what each is charged now."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from cachetools import LRUCache
from msgspec import Struct

from placement.ledger.feed import Listener
from placement.state.node import NodeState
from placement.state.occupants import started_s
from protocol.accounting.holders import read_holders
from protocol.booking import Booking
from protocol.codecs.activity import read_activity
from protocol.codecs.usage import Figures, Payer
from protocol.errors import InputError
from protocol.objects import Pod, Role
from protocol.queues.cards import CARD, charge_on
from protocol.queues.config import DEFAULT
from scheduler.line.features import Parts

_KEPT_TRAITS = 4096


class Traits(NamedTuple):
    """What many pods have alike."""

    labels: tuple[tuple[str, str], ...]
    containers: tuple[tuple[str, float], ...]
    """Each with its part of the pod's charge."""


class Tenant(Struct, frozen=True, gc=False):
    booking: Booking
    traits: Traits
    used_milli: int | None
    started_s: float


class Rate(NamedTuple):
    """Of one pod on one card."""

    tenant: Tenant
    payer: Payer
    figures: Figures


class Tenants(Listener):
    def __init__(self, parts: Parts) -> None:
        self.changed_nodes: set[str] = set()
        self.ended: list[Tenant] | None = None
        """None while nobody collects them."""
        self._settings = parts.settings
        self._ledger = parts.ledger
        self._by_uid: dict[str, Tenant] = {}
        self._traits: LRUCache[Traits, Traits] = LRUCache(_KEPT_TRAITS)

    def pod_bound(self, pod: Pod, booking: Booking | None) -> None:
        uid = pod.metadata.uid
        booking = self._ledger.booking(uid)  # The ledger keeps its own object for as long as it is right.
        if booking is None:
            return
        known, activity = self._by_uid.get(uid), read_activity(pod)
        used_milli, labels = activity.used_milli if activity else None, self._labels_of(pod)
        if known and known.booking is booking and known.used_milli == used_milli and known.traits.labels == labels:
            return
        traits = Traits(labels, self._containers_of(pod))
        self._by_uid[uid] = Tenant(booking, self._traits.setdefault(traits, traits), used_milli, started_s(pod))
        self.changed_nodes.add(booking.node)

    def pod_gone(self, uid: str, booking: Booking | None) -> None:
        if tenant := self._by_uid.pop(uid, None):
            self.changed_nodes.add(tenant.booking.node)
            if self.ended is not None:
                self.ended.append(tenant)

    def pod_uids(self) -> Iterable[str]:
        return self._by_uid

    def inventory_read(self, name: str, before: object, now: object) -> None:
        if now != before:
            self.changed_nodes.add(name)

    def node_gone(self, name: str) -> None:
        if self.ended is None:
            self.changed_nodes.discard(name)

    def rates_on(self, name: str) -> Iterator[Rate]:
        node = self._ledger.nodes.get(name)
        tenants = filter(None, map(self._by_uid.get, node.bookings if node else ()))
        by_card: dict[str, list[Rate]] = {}
        for tenant in tenants:
            assert node
            for card_id, rate in self.rates_of(tenant, node):
                by_card.setdefault(card_id, []).append(rate)
        for rates in by_card.values():
            in_all = sum(rate.figures.billed for rate in rates)
            for rate in rates:
                if in_all > 1:
                    yield rate._replace(figures=rate.figures._replace(billed=rate.figures.billed / in_all))
                else:
                    yield rate

    def rates_of(self, tenant: Tenant, node: NodeState) -> Iterator[tuple[str, Rate]]:
        """By card, as if the pod were alone there."""
        booking = tenant.booking
        devices = filter(None, map(node.inventory.device, booking.loads))
        charges = [(each, milli) for each in devices if (milli := charge_on(each.kind, booking.loads[each.id]))]
        queue = booking.ticket.queue if booking.ticket.is_issued else self._queue_of(booking)
        for device, milli in charges:
            booked = milli / CARD
            used = min((tenant.used_milli or 0) / CARD / len(charges), 1.0)
            measured = 0.0 if tenant.used_milli is None else booked
            figures = Figures(max(booked, used), booked, measured, used, 0.0, booking.loads[device.id].memory_mib)
            payer = Payer(booking.account.namespace, queue, device.kind.model, tenant.traits.labels)
            yield device.id, Rate(tenant, payer, figures)

    def _queue_of(self, booking: Booking) -> str:
        queues = self._ledger.queues
        return queues.team_of(booking.account.namespace, booking.ticket).name if queues.config else DEFAULT

    def _labels_of(self, pod: Pod) -> tuple[tuple[str, str], ...]:
        labels = pod.metadata.labels
        return tuple((key, labels[key]) for key in self._settings.usage_labels if key in labels)

    def _containers_of(self, pod: Pod) -> tuple[tuple[str, float], ...]:
        """By their memory. Init containers count only if no other has a device."""
        asked, holders = self._settings.ask_of_containers(pod).containers, self._settings.claimed_by(pod)
        if len(asked) == 1 and len(asked[0][1]) == 1 and not holders:
            return ((sys.intern(asked[0][1][0][0]), 1.0),)
        sizes: dict[Role, dict[str, int]] = {Role.INIT: {}, Role.APP: {}}
        for names, asking in asked:
            with suppress(InputError):
                holders += read_holders(pod, names, asking)
        for holder in holders:
            of_role = sizes[Role.INIT if holder.role is Role.INIT else Role.APP]
            if size := sum(grant.cost.memory_mib for grant in holder.grants):
                of_role[holder.container] = of_role.get(holder.container, 0) + size
        chosen = sizes[Role.APP] or sizes[Role.INIT] or {name: 1 for _, asking in asked for name, _ in asking}
        return tuple((name, size / sum(chosen.values())) for name, size in chosen.items())
