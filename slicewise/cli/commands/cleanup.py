"""`slicewise cleanup`: remove what we have left on nodes, and nothing that a live pod uses."""

import asyncio
import signal
import time
from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from itertools import chain

from deviceplugin.node.leftovers import Leftover, file_leftover, idle_instances
from kube.api import Api, ApiError
from protocol import keys
from protocol.codecs.handshake import has_signed_off
from protocol.codecs.lock import Owner
from protocol.errors import InputError
from protocol.objects import Node, Pod
from protocol.quantity import whole_quantity
from slicewise.cli.drivers import drivers_for
from slicewise.cluster.view import Cluster, empty_cluster, with_api
from slicewise.diagnosis.nodes import why_stale
from slicewise.serving.startup import start_up
from slicewise.terminal import printable
from vendors.common.driver import DriverError
from vendors.nvidia.delivery.listing import CDI_FILE
from vendors.nvidia.limits.files import is_in_use

_STATE_FILES = ("checkpoint.*", "instances-*", "emulated-mig.json", "emulated-mlu", "mps")
_KUBELET_REPORT_S = 60.0
_TRIES = 10


def run(args: Namespace) -> int:
    start_up(args)
    args.state_dir = args.state_dir or args.kubelet_dir / "slicewise"
    status = with_api(args, partial(_clean, args))
    if args.then_wait:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        signal.pause()
    return status


async def _clean(args: Namespace, api: Api) -> int:
    cluster, failed, done = await _load(args, api), False, 0
    if args.node_name and args.node_name not in cluster.nodes:
        raise InputError(f"there is no node {args.node_name}")
    verb = "would remove" if args.dry_run else "removed"
    # One node's pods do not tell whether a lock is for a pod that is not bound yet.
    pods = None if args.node_name else {Owner.of(pod): pod for pod in cluster.pods.values()}
    for name, node in sorted(cluster.nodes.items()):
        if _is_served(cluster, node):
            print(
                f"kept everything on node {name}: our plugin still runs there; uninstall it, and wait 15 s", flush=True
            )
            failed = True
            continue
        for leftover in _on_host(args, cluster) if args.node_name else ():
            try:
                if not args.dry_run:
                    leftover.remove()
                print(f"{verb} {printable(leftover.what)}", flush=True)
                done += 1
            except (OSError, DriverError) as error:
                print(f"cannot remove {printable(leftover.what)}: {printable(error)}", flush=True)
                failed = True
        if stale := await _remove_annotations(args, api, cluster, name, pods):
            print(f"{verb} from node {name}: {', '.join(stale)}", flush=True)
            done += 1
    if not done and not failed:
        print("nothing to remove", flush=True)
    return int(failed)


async def _remove_annotations(
    args: Namespace, api: Api, cluster: Cluster, name: str, pods: dict[Owner, Pod] | None
) -> list[str]:
    """Returns their keys. A node that changes meanwhile, as when another plugin starts there, is judged anew."""
    first_lock = cluster.nodes[name].metadata.annotations.get(keys.NODE_LOCK)
    for _ in range(_TRIES):
        if (node := cluster.nodes.get(name)) is None or _is_served(cluster, node):
            return []
        is_same_lock = (
            node.metadata.annotations.get(keys.NODE_LOCK) == first_lock
        )  # A newer one's pod is not in `pods`.
        stale = _annotations(cluster, node, pods if is_same_lock else None)
        try:
            if stale and not args.dry_run:
                await api.annotate_node(name, dict.fromkeys(stale), if_version=node.metadata.resource_version)
            return stale
        except ApiError as error:
            if error.status != 409:
                raise
        await (cluster := empty_cluster(args)).load(api, name)
    raise InputError(f"node {name} keeps changing; run this again")


async def _load(args: Namespace, api: Api) -> Cluster:
    """An uninstalled agent has lost its right to sign off, and the kubelet takes a while to report that it is gone."""
    deadline = time.monotonic() + _KUBELET_REPORT_S * args.then_wait
    while True:
        await (cluster := empty_cluster(args)).load(api, args.node_name)
        if time.monotonic() >= deadline or not any(_is_served(cluster, node) for node in cluster.nodes.values()):
            return cluster
        await asyncio.sleep(1)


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
    """Those under HAMi's names go only if it was our plugin that wrote them last."""
    annotations, state = node.metadata.annotations, cluster.ledger.nodes.get(node.metadata.name)
    stale = {key for key in annotations if key.startswith("slicewise.io/node-")}
    if state and state.inventory.has_agent:
        for names in (family.names for family in cluster.settings.families.values()):
            stale |= annotations.keys() & {names.register, names.handshake, names.link_scores}
        stale |= annotations.keys() & {"cambricon.com/mlu-count", "mluLinkPolicyUnsatisfied"}
    if pods is not None and (lock := annotations.get(keys.NODE_LOCK)) and why_stale(lock, pods, node.metadata.name):
        stale.add(keys.NODE_LOCK)
    return sorted(stale)


def _on_host(args: Namespace, cluster: Cluster) -> Iterator[Leftover]:
    live = {uid for uid, pod in cluster.pods.items() if pod.spec.node_name == args.node_name}
    containers = args.limiter_dir or args.state_dir / "containers"
    if not args.state_dir.is_dir():
        return
    if any(args.state_dir.glob("instances-*.json")):
        yield from idle_instances(drivers_for(args), args.state_dir, live)
    for folder in sorted(containers.glob("*_*")):
        if (
            folder.name.partition("_")[0] not in live
            and (folder / "limits").exists()
            and not is_in_use(folder / "usage")
        ):
            yield file_leftover(folder)
    state = cluster.ledger.nodes.get(args.node_name)
    if state and any(booking.loads for booking in state.bookings.values()):
        print("kept the checkpoint, the CDI spec and live pods' files; run this again once those pods have ended")
        return
    is_pending = not args.dry_run and any(idle_instances(drivers_for(args), args.state_dir, live))
    patterns = [each for each in _STATE_FILES if not (is_pending and each.startswith(("instances", "emulated")))]
    yield from map(file_leftover, sorted(chain.from_iterable(map(args.state_dir.glob, patterns))))
    if (
        (spec := args.cdi_dir / CDI_FILE).exists()
        and '"NVIDIA_VISIBLE_DEVICES=void"' in spec.read_text()
        and (state is None or not state.inventory.devices or state.inventory.has_agent)
    ):
        yield file_leftover(spec)
