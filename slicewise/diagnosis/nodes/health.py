"""The doctor's checks of the nodes: plugins, handshakes, locks, and bookings against the kubelet's."""

import shlex
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from kube._abandonment import will_not_start
from placement.state.node import Inventory
from protocol import keys
from protocol.codecs.agent_status import AGENT_STATUS, decode_agent_status
from protocol.codecs.handshake import Handshake, decode_handshake
from protocol.codecs.lock import Owner, decode_lock
from protocol.codecs.register import Register
from protocol.codecs.reports import decode_disagreements
from protocol.codecs.shared_lock import sharers_of
from protocol.errors import InputError, quoted
from protocol.family import Names
from protocol.objects import Node, Pod
from protocol.quantity import whole_quantity
from slicewise.cluster.view import Cluster
from slicewise.diagnosis.finding import Finding
from slicewise.maintenance.cards import devices_of
from slicewise.maintenance.cordons import stray_entries

_OVERDUE = timedelta(minutes=2)  # It allows for clocks that differ a little.


def _registers(cluster: Cluster) -> Iterator[tuple[Node, Names, Register]]:
    for node in cluster.nodes.values():
        for family in cluster.settings.families.values():
            try:
                register = family.read_devices(node)
            except InputError:
                continue  # The check of the plugins names it.
            if register is not None:
                yield node, family.names, register


def check_plugins(cluster: Cluster) -> Iterator[Finding]:
    """Nodes that are closed or silent. Those whose agent gives a cause are the check of the faults' to name."""
    restart = "read the log of the node's device plugin, and restart it"
    has_heard_of_any = False
    for name, node in cluster.nodes.items():
        state = cluster.ledger.nodes.get(name)
        inventory = state.inventory if state else Inventory()
        status = decode_agent_status(node.metadata.annotations.get(AGENT_STATUS))
        has_a_fault = any(said.fault for said in status.families.values())
        is_heard = bool(devices_of(cluster, name) or inventory.closed or has_a_fault)
        has_heard_of_any |= is_heard or bool(inventory.devices)
        for refusal in dict.fromkeys(inventory.closed.values()):
            yield Finding(f"node {name} takes no new pods: {refusal}", restart)
        if node.metadata.labels.get("gpu") == "on" and not is_heard:
            yield Finding(f"node {name} is labelled gpu=on, but has registered no card", restart)
    if not has_heard_of_any:
        cure = (
            "label the GPU nodes to match devicePlugin.nvidiaNodeSelector, by default: kubectl label node NAME gpu=on"
        )
        yield Finding("no node has registered a card", cure)


def check_handshakes(cluster: Cluster) -> Iterator[Finding]:
    for node, names, register in _registers(cluster):
        value = node.metadata.annotations.get(names.handshake, "")
        handshake = decode_handshake(value)
        _, _, asked_at = value.partition("_")
        is_unanswered = handshake is Handshake.REQUESTING and _is_overdue(asked_at)
        if register.answers_handshake and (is_unanswered or handshake is Handshake.DELETED):
            cure = "start its device plugin; if the node should have none, run `slicewise cleanup`"
            yield Finding(f"the plugin of node {node.metadata.name} does not answer the handshake: {value}", cure)


def check_locks(cluster: Cluster) -> Iterator[Finding]:
    pods = {Owner.of(pod): pod for pod in cluster.pods.values()}
    for name, node in cluster.nodes.items():
        lock = node.metadata.annotations.get(keys.NODE_LOCK)
        if lock and sharers_of(node.metadata.annotations):  # It outlasts the pod that it names.
            lock, _, _ = lock.partition(",")
        if lock and (why := why_stale(lock, pods, name)):
            yield Finding(f"node {name} is locked, but {why}", f"kubectl annotate node {name} {keys.NODE_LOCK}-")


def why_stale(lock: str, pods: dict[Owner, Pod], node_name: str) -> str:
    try:
        owner = decode_lock(lock)
    except InputError as error:
        return str(error)
    if owner and not _may_need_lock(pods.get(owner), node_name):
        return f"pod {owner} no longer needs that"
    taken_at, _, _ = lock.partition(",")
    return f"that dates from {taken_at}" if _is_overdue(taken_at) else ""


def _may_need_lock(pod: Pod | None, node_name: str) -> bool:
    if pod is None or will_not_start(pod) or pod.started:
        return False
    return pod.spec.node_name in ("", node_name)


def check_cordons(cluster: Cluster) -> Iterator[Finding]:
    for name, node in cluster.nodes.items():
        devices = devices_of(cluster, name)
        for entry in stray_entries(node, devices) if devices else ():
            yield Finding(
                f"node {name} has a cordon on {quoted(entry)}, which is none of its cards",
                f"slicewise uncordon {name} --card={shlex.quote(entry)}",
            )


def check_counts(cluster: Cluster) -> Iterator[Finding]:
    """Of two plugins for one resource, the kubelet hears only the one that registered last."""
    for node, names, register in _registers(cluster):
        if cluster.settings.families[names.family].is_third_party:
            continue  # What its plugin counts is its own affair.
        slots = sum(device.kind.capacity.slots for device in register.devices if not device.kind.resources)
        counted = whole_quantity(node.status.capacity.get(names.count_resource, 0))
        if slots and counted and counted != slots:
            yield Finding(
                f"node {node.metadata.name} registers {slots} {names.count_resource}, but its kubelet has {counted}",
                "another device plugin serves that resource there; stop it, and restart ours",
            )


def check_bookings(cluster: Cluster) -> Iterator[Finding]:
    with cluster.holds_aside():  # A hold overlaps the pods that are being evicted for it.
        findings = list(_wrong_bookings(cluster))
    yield from findings


def _wrong_bookings(cluster: Cluster) -> Iterator[Finding]:
    for name, node in cluster.nodes.items():
        said = decode_disagreements(node.metadata.annotations.get(keys.DISAGREEMENTS))
        for pod in said.unserved:
            yield Finding(
                f"pod {pod} is booked on node {name}, but its kubelet gave it no device", "create the pod again"
            )
        state = cluster.ledger.nodes.get(name)
        if state is None or not state.inventory.devices:
            continue
        problems = {booking.pod: booking.problem for booking in state.bookings.values() if booking.problem}
        for pod in said.unbooked:
            problems.setdefault(pod, f"the kubelet gave pod {pod} a device that is not booked")
        for problem in problems.values():
            cause, _, _ = problem.partition("; delete")
            yield Finding(f"on node {name}, {cause}", "delete the pod, or let it end")
        for device in state.inventory.devices:
            if not device.can_hold(state.booked(device.id)):
                yield Finding(
                    f"card {device.id} of node {name} is over-committed",
                    "move a pod off it; `slicewise top` lists them",
                )


def _is_overdue(text: str) -> bool:
    """A time with no zone is in UTC, as our scheduler writes it."""
    day, time_of_day = text[:10], text[10:]
    try:
        then = datetime.fromisoformat(day.replace(".", "-") + time_of_day)
    except ValueError:
        return False
    return datetime.now(UTC) - (then if then.tzinfo else then.replace(tzinfo=UTC)) > _OVERDUE
