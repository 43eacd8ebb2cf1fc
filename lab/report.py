"""The demo's result: who got which card, and why the others wait."""

from collections.abc import Sequence
from typing import Any

import msgspec
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from lab._gang_report import HEADINGS, gang_rows
from placement.state.inventory import read_inventory
from protocol.accounting.holders import Holder, read_holders
from protocol.accounting.loads import with_grants
from protocol.booking import read_booking
from protocol.devices import NOTHING, Device
from protocol.dra.booking import read_granted
from protocol.dra.objects import ResourceClaim
from protocol.dra.shelf import claim_keys
from protocol.family import Families
from protocol.objects import Node, Pod, Role

Json = dict[str, Any]


def why_not_running(pod: Json) -> str:
    """Empty for a pod that runs, or that nothing has been decided about yet."""
    status = pod["status"]
    if status["phase"] == "Failed":
        return str(status.get("message", "it failed"))
    message = "".join(c.get("message", "") for c in status.get("conditions", ()) if c["type"] == "PodScheduled")
    # The rest is kube-scheduler's word on features that the demo does not use.
    return message.partition(" no new claims to deallocate")[0].partition(" preemption:")[0]


def print_report(
    console: Console,
    families: Families,
    raw_nodes: Sequence[Json],
    raw_pods: Sequence[Json],
    raw_claims: Sequence[Json] = (),
) -> None:
    claimed = {claim.key: read_granted(claim) for claim in msgspec.convert(raw_claims, list[ResourceClaim])}
    nodes = msgspec.convert(raw_nodes, list[Node])
    cards: dict[str, tuple[str, Device]] = {
        device.id: (node.metadata.name, device) for node in nodes for device in read_inventory(node, families).devices
    }
    used = dict.fromkeys(cards, NOTHING)
    placed = _table("Pod", "Container", "Node", "Card", "MiB", "Cores")
    for pod in msgspec.convert(raw_pods, list[Pod]):
        if not pod.started:
            continue
        holders = [holder for family in families.values() for holder in read_holders(pod, family.names)]
        for key in claim_keys(pod):
            holders += [Holder(f"(claim {each.request})", Role.APP, (each.grant,)) for each in claimed.get(key, ())]
        for holder in holders:
            for card_id, cost, profile in holder.grants:
                card = f"{card_id[:12]} {profile}".rstrip()
                _add(placed, _shown(pod), holder.container, pod.spec.node_name, card, cost.memory_mib, cost.cores)
        booking = read_booking(pod, families)
        if not holders:
            card = "its plugin's choice" if booking and booking.counts else "none"
            _add(placed, _shown(pod), "", pod.spec.node_name, card, "", "")
        used |= {card_id: used[card_id].plus(load) for card_id, load in (booking.loads if booking else {}).items()}

    used = with_grants(used, (each.grant for granted in claimed.values() for each in granted))

    booked = _table("Node", "Card", "Model", "Booked MiB", "Booked cores")
    for card_id, (node_name, device) in cards.items():
        capacity, load = device.kind.capacity, used[card_id]
        shares = f"{load.memory_mib} / {capacity.memory_mib}", f"{load.cores} / {capacity.cores}"
        _add(booked, node_name, card_id[:12], device.kind.model, *shares)

    if placed.row_count:
        console.print(Text("\nWho got which card", style="bold"), placed)
    console.print(Text("\nThe cards (emulated)", style="bold"), booked)
    ours = {node_name for node_name, _ in cards.values()}
    for node in nodes:
        foreign = [device for family in families.values() for device in family.foreign_devices(node)]
        if foreign and node.metadata.name not in ours:
            what = f"its {len(foreign)} {foreign[0].kind.model} go only to pods that ask for whole cards"
            console.print(Text(f"{node.metadata.name} runs a stand-in for NVIDIA's plugin: {what}."), soft_wrap=True)
    gangs = _table(*HEADINGS)
    for row in gang_rows(raw_pods):
        _add(gangs, *row)
    if gangs.row_count:
        console.print(Text("\nThe gangs", style="bold"), gangs)
    for raw in raw_pods:
        if raw["status"]["phase"] not in ("Running", "Succeeded"):
            verb = "failed" if raw["status"]["phase"] == "Failed" else "waits"
            console.print(Text(f"\nWhy {_shown(msgspec.convert(raw, Pod))} {verb}", style="bold"))
            console.print(
                Text(why_not_running(raw) or f"{raw['spec']['schedulerName']} has not looked at it"), soft_wrap=True
            )


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(
            heading, justify="right" if heading.lower().endswith(("mib", "cores")) else "left", overflow="fold"
        )
    return table


def _add(table: Table, *cells: object) -> None:
    table.add_row(*(Text(str(cell)) for cell in cells))


def _shown(pod: Pod) -> str:
    return pod.full_name.removeprefix("default/")
