"""`slicewise cleanup`: remove what we have left on nodes, and nothing that a live pod uses."""

import asyncio
import signal
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path

from deviceplugin.node.leftovers import Leftover, file_leftover, idle_instances
from deviceplugin.node.rpc import KubeletDir
from kube.api import Api, ApiError
from protocol import keys
from protocol.codecs.handshake import has_signed_off
from protocol.codecs.lock import Owner
from protocol.errors import InputError
from protocol.objects import Node, Pod
from protocol.quantity import whole_quantity
from slicewise.cli.drivers import drivers_for
from slicewise.cluster.view import Cluster, empty_cluster
from slicewise.config.connection import Connection, run_with_api
from slicewise.config.records import settings_from
from slicewise.diagnosis.nodes.health import why_stale
from slicewise.maintenance.claims import clear_unused_allocations, live_claims, see_claims_out
from slicewise.maintenance.traces import our_annotations
from slicewise.serving.startup import start_up
from slicewise.terminal import printable
from vendors.common.claims import spec_path
from vendors.common.driver import Driver, DriverError
from vendors.nvidia.delivery.listing import CDI_FILE
from vendors.nvidia.limits.files import is_in_use

_STATE_FILES = ("checkpoint.*", "mps")
_INSTANCE_FILES = ("instances-*", "emulated-mig.json", "emulated-mlu")
_KUBELET_REPORT_S = 60.0
_TRIES = 10

_MakeDrivers = Callable[[], list[Driver]]
"""Called only on a host that has our state: elsewhere no driver is needed."""


class _Flags(Connection, frozen=True):
    dry_run: bool
    then_wait: bool
    node_name: str | None
    kubelet_dir: Path
    pod_resources_dir: Path | None
    state_dir: Path
    limiter_dir: Path | None
    cdi_dir: Path


class _Report:
    def __init__(self, *, dry_run: bool) -> None:
        self._verb = "would remove" if dry_run else "removed"
        self.has_removed = False
        self.has_failed = False

    def removed(self, what: str) -> None:
        self.has_removed = True
        print(f"{self._verb} {printable(what)}", flush=True)

    def failed(self, message: str) -> None:
        self.has_failed = True
        print(printable(message), flush=True)


def run(args: Namespace) -> int:
    start_up(args)
    args.state_dir = args.state_dir or args.kubelet_dir / "slicewise"
    flags = settings_from(args, _Flags)
    status = run_with_api(flags, partial(_clean, flags, empty_cluster(args), partial(drivers_for, args)))
    if flags.then_wait:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        if flags.node_name and not (status or flags.dry_run) and any(flags.state_dir.glob("checkpoint.json")):
            registry = KubeletDir(flags.kubelet_dir, pod_resources=flags.pod_resources_dir).plugin_registry
            asyncio.run(see_claims_out(flags.state_dir, registry, flags.node_name))
        signal.pause()
    return status


async def _clean(flags: _Flags, empty: Cluster, make_drivers: _MakeDrivers, api: Api) -> int:
    cluster = await _load(flags, api, empty)
    if flags.node_name and flags.node_name not in cluster.nodes:
        raise InputError(f"there is no node {flags.node_name}")
    # One node's pods do not tell whether a lock is for a pod that is not bound yet.
    pods = None if flags.node_name else {Owner.of(pod): pod for pod in cluster.pods.values()}
    report = _Report(dry_run=flags.dry_run)
    for name, node in sorted(cluster.nodes.items()):
        if _is_served(cluster, node):
            report.failed(f"kept everything on node {name}: our plugin still runs there; uninstall it, and wait 15 s")
            continue
        if flags.node_name:
            _remove_from_host(_on_host(flags, cluster, name, make_drivers), report, dry_run=flags.dry_run)
        if removed_keys := await _remove_annotations(flags, api, cluster, name, pods):
            report.removed(f"from node {name}: {', '.join(removed_keys)}")
    if not flags.node_name:
        unserved = {name for name, node in cluster.nodes.items() if not _is_served(cluster, node)}
        async for claim_name in clear_unused_allocations(api, on_nodes=unserved, dry_run=flags.dry_run):
            report.removed(f"the allocation of claim {claim_name}, which no pod uses")
    if not report.has_removed and not report.has_failed:
        print("nothing to remove", flush=True)
    return 1 if report.has_failed else 0


async def _load(flags: _Flags, api: Api, empty: Cluster) -> Cluster:
    """An uninstalled agent has lost its right to sign off, and the kubelet takes a while to report that it is gone."""
    deadline = time.monotonic() + (_KUBELET_REPORT_S if flags.then_wait else 0)
    while True:
        cluster = await _read_again(empty, api, flags.node_name)
        is_any_served = any(_is_served(cluster, node) for node in cluster.nodes.values())
        if not is_any_served or time.monotonic() >= deadline:
            return cluster
        await asyncio.sleep(1)


async def _read_again(earlier: Cluster, api: Api, only_node: str | None) -> Cluster:
    cluster = Cluster(earlier.settings)
    await cluster.load(api, only_node)
    return cluster


async def _remove_annotations(
    flags: _Flags, api: Api, cluster: Cluster, name: str, pods: dict[Owner, Pod] | None
) -> list[str]:
    """Returns their keys. A node that changes meanwhile, as when another plugin starts there, is judged anew."""
    first_lock = cluster.nodes[name].metadata.annotations.get(keys.NODE_LOCK)
    for _ in range(_TRIES):
        node = cluster.nodes.get(name)
        if node is None or _is_served(cluster, node):
            return []
        # A newer lock's pod is not in `pods`.
        is_same_lock = node.metadata.annotations.get(keys.NODE_LOCK) == first_lock
        stale = _annotations(cluster, node, pods if is_same_lock else None)
        try:
            if stale and not flags.dry_run:
                await api.annotate_node(name, dict.fromkeys(stale), if_version=node.metadata.resource_version)
            return stale
        except ApiError as error:
            if error.status != 409:
                raise
        cluster = await _read_again(cluster, api, name)
    raise InputError(f"node {name} keeps changing; run this again")


def _is_served(cluster: Cluster, node: Node) -> bool:
    state = cluster.ledger.nodes.get(node.metadata.name)
    if state is None or not state.inventory.has_agent:
        return False
    return any(
        not has_signed_off(node, family.names) and whole_quantity(amount)
        for family in cluster.settings.families.values()
        if family.names.register in node.metadata.annotations
        for resource, amount in node.status.allocatable.items()
        if family.names.is_served(resource)
    )


def _annotations(cluster: Cluster, node: Node, pods: dict[Owner, Pod] | None) -> list[str]:
    stale = our_annotations(cluster, node)
    lock = node.metadata.annotations.get(keys.NODE_LOCK)
    if lock and pods is not None and why_stale(lock, pods, node.metadata.name):
        stale.add(keys.NODE_LOCK)
    return sorted(stale)


def _remove_from_host(leftovers: Iterator[Leftover], report: _Report, *, dry_run: bool) -> None:
    for leftover in leftovers:
        try:
            if not dry_run:
                leftover.remove()
        except (OSError, DriverError) as error:
            report.failed(f"cannot remove {leftover.what}: {error}")
        else:
            report.removed(leftover.what)


def _on_host(flags: _Flags, cluster: Cluster, node_name: str, make_drivers: _MakeDrivers) -> Iterator[Leftover]:
    """Each is to be removed before the next is asked for: the state files stay while an instance does."""
    state_dir = flags.state_dir
    if not state_dir.is_dir():
        return
    live_uids = {uid for uid, pod in cluster.pods.items() if pod.spec.node_name == node_name}
    claim_uids = live_claims(state_dir, [cluster.pods[uid] for uid in live_uids])
    live_uids |= claim_uids
    if any(state_dir.glob("instances-*.json")):
        yield from idle_instances(make_drivers(), state_dir, live_uids)
    yield from _ended_containers(flags.limiter_dir or state_dir / "containers", live_uids)

    state = cluster.ledger.nodes.get(node_name)
    if claim_uids or (state and any(booking.loads for booking in state.bookings.values())):
        print("kept the checkpoint, the CDI spec and live pods' files; run this again once those pods have ended")
        return
    has_instances_left = not flags.dry_run and any(idle_instances(make_drivers(), state_dir, live_uids))
    patterns = _STATE_FILES if has_instances_left else _STATE_FILES + _INSTANCE_FILES
    yield from map(file_leftover, sorted(chain.from_iterable(map(state_dir.glob, patterns))))

    yield from map(file_leftover, sorted(flags.cdi_dir.glob(spec_path(Path(), "*").name)))

    has_another_plugin = state is not None and bool(state.inventory.devices) and not state.inventory.has_agent
    cdi_spec = flags.cdi_dir / CDI_FILE
    if not has_another_plugin and _could_be_ours(cdi_spec):
        yield file_leftover(cdi_spec)


def _ended_containers(containers_dir: Path, live_uids: set[str]) -> Iterator[Leftover]:
    for folder in sorted(containers_dir.glob("*_*")):
        pod_uid, _, _ = folder.name.partition("_")
        if pod_uid not in live_uids and (folder / "limits").exists() and not is_in_use(folder / "usage"):
            yield file_leftover(folder)


def _could_be_ours(cdi_spec: Path) -> bool:
    return cdi_spec.exists() and '"NVIDIA_VISIBLE_DEVICES=void"' in cdi_spec.read_text()
