"""`slicewise top`: the ledger, rebuilt from the API server with read access only."""

import asyncio
import json
import sys
from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from kube.api import Api, ApiError
from kube.watch import UNFINISHED_PODS, Mirror, Watcher
from placement.inventory import read_inventory
from placement.node import NodeState
from protocol.booking import read_booking
from protocol.devices import MILLI_PER_CORE
from protocol.errors import InputError
from protocol.family import Families, by_name
from protocol.handshake import Handshake, decode_handshake
from protocol.objects import Node, Pod
from vendors.nvidia.family import Nvidia, NvidiaSettings

_Json = dict[str, Any]

_HEADINGS = ("NODE", "CARD", "MODEL", "FREE MIB", "FREE CORES", "FREE SLOTS", "FOREIGN MIB", "PODS")


def run(args: Namespace) -> int:
    families = by_name(
        Nvidia(
            NvidiaSettings(
                count_resource=args.resource_name,
                fraction_resource=args.resource_vgpu,
                serves_mig_names=args.serve_mig_names,
            )
        )
    )
    try:
        nodes, pods = asyncio.run(_fetch(args))
    except ApiError as error:
        raise InputError(str(error)) from None
    report = [_describe(state, families) for state in _states(nodes, pods, families, args)]
    sys.stdout.write(json.dumps({"nodes": report}, indent=2) + "\n" if args.json else _table(report))
    return 0


async def _fetch(args: Namespace) -> tuple[Iterable[Node], Iterable[Pod]]:
    nodes, pods = Mirror[Node](), Mirror[Pod]()
    async with Api.connect(args.kubeconfig, timeout_s=args.kube_timeout) as api:
        await Watcher(api, "/api/v1/nodes", Node, nodes).list_once()
        await Watcher(api, "/api/v1/pods", Pod, pods, fields=UNFINISHED_PODS).list_once()
    return nodes.items.values(), pods.items.values()


def _states(nodes: Iterable[Node], pods: Iterable[Pod], families: Families, args: Namespace) -> list[NodeState]:
    states = {}
    for node in nodes:
        inventory = read_inventory(
            node,
            families,
            is_alive=lambda node, names, register: (
                not register.answers_handshake
                or decode_handshake(node.metadata.annotations.get(names.handshake, "")) is not Handshake.DELETED
            ),
            subtract_foreign=args.subtract_foreign_memory,
        )
        if inventory.devices or inventory.closed:
            states[node.metadata.name] = NodeState(node.metadata.name, inventory)
    for pod in pods:
        state = states.get(pod.spec.node_name)
        if state and (booking := read_booking(pod, families, release_init_early=args.release_init_early)):
            state.add(pod.metadata.uid, booking)
    return [states[name] for name in sorted(states)]


def _describe(node: NodeState, families: Families) -> _Json:
    devices = []
    for device in node.inventory.devices:
        capacity, used = device.kind.capacity, node.used(device.id)
        devices.append(
            {
                "id": device.id,
                "model": device.kind.model,
                "healthy": device.healthy,
                "fault": device.fault,
                "cordoned": device.id in node.inventory.cordoned,
                "memory_mib": capacity.memory_mib,
                "free_memory_mib": max(capacity.memory_mib - used.memory_mib, 0),
                "free_cores": max(capacity.compute_milli - used.compute_milli, 0) // MILLI_PER_CORE,
                "free_slots": max(capacity.slots - used.slots, 0),
                "foreign_memory_mib": node.inventory.foreign_mib.get(device.id, 0),
                "slices": _slices(node, device.id),
                "pods": sorted(booking.pod for booking in node.bookings.values() if device.id in booking.loads),
            }
        )
    problems = sorted({str(refusal) for name in families if (refusal := node.closed_to(name))})
    return {"name": node.name, "problems": problems, "devices": devices}


def _slices(node: NodeState, device_id: str) -> list[_Json]:
    return [
        {"profile": each.profile, "start": each.placement.start, "state": each.shown_state, "pod": pod}
        for each, pod in node.partitions()
        if each.device_id == device_id
    ]


def _table(report: list[_Json]) -> str:
    if not report:
        return "No node has registered any cards.\n"
    rows: list[tuple[str, ...]] = [_HEADINGS]
    notes = []
    for node in report:
        notes += [f"{node['name']} takes no new pods: {problem}" for problem in node["problems"]]
        for card in node["devices"]:
            free = f"{card['free_memory_mib']} / {card['memory_mib']}", card["free_cores"], card["free_slots"]
            cells = node["name"], card["id"], card["model"], *free, card["foreign_memory_mib"], ",".join(card["pods"])
            rows.append(tuple(map(_printable, cells)))
            notes += [
                f"{card['id']} has slice {each['profile']} at {each['start']}: {each['state']} {each['pod']}".rstrip()
                for each in card["slices"]
            ]
            if card["fault"] or card["cordoned"]:
                notes.append(f"{card['id']} takes no new pods: {card['fault'] or 'it is cordoned'}")
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "".join(f"{line}\n" for line in (*lines, *map(_printable, notes)))


def _printable(value: object) -> str:
    """Annotations can hold terminal control codes."""
    return str(value).encode("unicode_escape").decode()
