"""Pods that hold cards and do nothing, and shares that are larger than they need. Amounts are in cards."""

import math
from contextlib import suppress

from placement.moves.emptying import booked_milli, cards_of
from placement.state.node import NodeState
from placement.state.occupants import Occupant
from protocol.accounting.holders import Holder, read_holders
from protocol.errors import InputError
from protocol.moments import in_utc
from protocol.objects import Role
from protocol.queues.cards import CARD, charge_on
from slicewise.cluster.holdings import Json
from slicewise.cluster.view import Cluster
from slicewise.config.prices import Prices

_HEADROOM, _STEP_MIB = 1.2, 256
_WORTH_A_RESIZE = 0.75  # Of its present size.


def describe_idle(cluster: Cluster, *, now_s: float, for_s: float = 0.0, prices: Prices | None = None) -> Json:
    idle, oversized, unmeasured = [], [], 0
    ledger, prices = cluster.ledger, prices or Prices()
    for node in ledger.nodes.values():
        for pod in ledger.occupants.on(node.name):
            since_s = ledger.idleness.since_s(pod.uid, now_s)
            if since_s is not None and now_s - since_s >= for_s:
                idle.append({**_holding(cluster, node, pod, prices), "idleSince": in_utc(since_s)})
            if pod.activity and pod.activity.peak_mib:
                oversized += _smaller_sizes(cluster, node, pod)
            unmeasured += bool(pod.booking and pod.activity is None)
    return {
        "idle": sorted(idle, key=lambda row: (-row["cards"], row["idleSince"], row["pod"])),
        "oversized": sorted(oversized, key=lambda row: (-row["cards"], row["pod"])),
        "unmeasured": unmeasured,
    }


def stranded_cards(cluster: Cluster) -> float:
    """Free, but on a node that is in use."""
    booked = ((node, booked_milli(node)) for node in cluster.ledger.nodes.values())
    return sum(CARD * cards_of(node) - milli for node, milli in booked if milli) / CARD


def _holding(cluster: Cluster, node: NodeState, pod: Occupant, prices: Prices) -> Json:
    assert pod.booking
    loads, queues = pod.booking.loads, cluster.ledger.queues
    devices = [device for device in node.inventory.devices if device.id in loads]
    cards = [(device.kind.model, charge_on(device.kind, loads[device.id]) / CARD) for device in devices]
    charge = queues.charges.get(pod.uid)
    row = {
        "pod": pod.pod,
        "node": node.name,
        "queue": charge.team.name if charge else None,
        "model": next((model for model, part in cards if part), ""),
        "cards": round(sum(part for _, part in cards), 3),
        "memoryMiB": pod.memory_mib,
        "slices": [partition.profile for partition in pod.booking.partitions],
    }
    if prices.by_pattern:
        row["costPerHour"] = round(sum(part * (prices.of(model) or 0) for model, part in cards), 6)
    return row


def _smaller_sizes(cluster: Cluster, node: NodeState, occupant: Occupant) -> list[Json]:
    assert occupant.activity
    pod, peaks = cluster.pods[occupant.uid], occupant.activity.peak_mib or {}
    holders: list[Holder] = []
    for names, asking in cluster.settings.ask_of(pod).containers:
        with suppress(InputError):
            holders += read_holders(pod, names, asking)
    rows = []
    for holder in holders:
        peak_mib = peaks.get(holder.container)
        if not peak_mib or holder.role is Role.INIT or holder.partitions:
            continue
        has_mib = min(grant.cost.memory_mib for grant in holder.grants)
        enough_mib = math.ceil(peak_mib * _HEADROOM / _STEP_MIB) * _STEP_MIB
        if enough_mib <= _WORTH_A_RESIZE * has_mib:
            sizes = {"memoryMiB": has_mib, "peakMiB": peak_mib, "suggestedMiB": enough_mib}
            won = _cards_won(node, holder, enough_mib)
            rows.append({"pod": occupant.pod, "container": holder.container, **sizes, "cards": won})
    return rows


def _cards_won(node: NodeState, holder: Holder, enough_mib: int) -> float:
    """Of memory."""
    devices = ((node.inventory.device(grant.device_id), grant.cost.memory_mib) for grant in holder.grants)
    parts = ((mib - enough_mib) / (device.kind.capacity.memory_mib or mib) for device, mib in devices if device)
    return round(sum(parts), 3)
