"""`slicewise migrate node`: move a live node from NVIDIA's plugin or HAMi's to ours, or back."""

from argparse import Namespace
from collections.abc import Sequence
from functools import partial

from msgspec import Struct

from kube.api import Api
from protocol.codecs.migration import Migration, read_migration
from protocol.errors import InputError
from protocol.objects import Pod
from slicewise.cli.onlooker import run_on_cluster
from slicewise.cluster.plugin_pods import is_our_plugin
from slicewise.cluster.view import Cluster
from slicewise.config.records import settings_from
from slicewise.maintenance.cards import load_node
from slicewise.migration.daemon_sets import DaemonSet, our_daemon_set
from slicewise.migration.live_node import LiveNode
from slicewise.migration.moves import Move, Step
from slicewise.migration.planning import check_node_is_up, check_way_back, plan_migration
from slicewise.migration.tenants import holders, named
from slicewise.terminal import say
from vendors.nvidia.sharing import FAMILY


class _Flags(Struct, frozen=True):
    node: str
    back: bool
    dry_run: bool
    timeout: float


def run(args: Namespace) -> int:
    run_on_cluster(args, partial(_run, settings_from(args, _Flags)))
    return 0


async def _run(flags: _Flags, cluster: Cluster, api: Api) -> None:
    await load_node(cluster, api, flags.node)
    live = LiveNode(api, cluster, flags.node, timeout_s=flags.timeout)
    steps = await (_steps_back(api, live) if flags.back else _steps_to_ours(api, live))
    if not steps:
        say(f"Nothing to do: our plugin {'does not run' if flags.back else 'runs already'} on node {live.name}.")
        return
    say(f"The checks have passed. For node {live.name}, this {'would' if flags.dry_run else 'will'}:")
    for number, step in enumerate(steps, 1):
        say(f"  {number}. {step.text}")
    if flags.dry_run:
        return
    before = holders(cluster, cluster.settings.families[FAMILY].names)
    for number, step in enumerate(steps, 1):
        await step.take()
        say(f"Step {number} is done.")
    _tell_of_pods(before, live.cluster)
    say("The node is back." if flags.back else f"The node is ours. To undo: slicewise migrate node {live.name} --back")


async def _steps_to_ours(api: Api, live: LiveNode) -> list[Step]:
    ours = await our_daemon_set(api)
    migration = read_migration(live.node)
    if migration is None or not _is_under_way(migration, live, ours):
        migration = await plan_migration(api, live, ours)
    if migration is None:
        return []
    check_node_is_up(live)
    return Move(live, migration, ours, live.cluster.settings.families[FAMILY].names).to_ours()


def _is_under_way(migration: Migration, live: LiveNode, ours: DaemonSet) -> bool:
    """Else the record is of a move that has ended, and the node may have been relabelled by hand since."""
    if migration.has_cordoned:
        return True
    is_theirs = live.has(dict([migration.their_label]))
    return not is_theirs and (live.node.spec.unschedulable or not live.has(ours.node_selector))


async def _steps_back(api: Api, live: LiveNode) -> list[Step]:
    migration = read_migration(live.node)
    if migration is None and any(map(is_our_plugin, live.pods)):
        raise InputError(f"this command has not moved node {live.name}, so it knows no way back; relabel it by hand")
    if migration is None:
        return []
    ours = await our_daemon_set(api)
    check_node_is_up(live)
    await check_way_back(api, live, migration, ours)
    return Move(live, migration, ours, live.cluster.settings.families[FAMILY].names).back()


def _tell_of_pods(before: Sequence[Pod], cluster: Cluster) -> None:
    kept: list[Pod] = []
    changed: list[Pod] = []
    for pod in filter(_containers_of, before):
        now = cluster.pods.get(pod.metadata.uid)
        (kept if now and _containers_of(pod) <= _containers_of(now) else changed).append(pod)
    if kept:
        say(f"Still running, with no restart: {named(kept)}.")
    if changed:
        say(f"Ended or restarted meanwhile: {named(changed)}.")


def _containers_of(pod: Pod) -> set[tuple[str, str]]:
    return {(each.name, each.container_id) for each in pod.status.container_statuses if each.state.running}
