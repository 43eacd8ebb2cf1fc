"""The checks before a move. Nothing is changed here. The functions raise InputError and ApiError."""

from kube.api import Api
from protocol.codecs.migration import Migration
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.selectors import why_shut
from slicewise.cluster.plugin_pods import is_hami_s_plugin, is_nvidia_s_plugin, is_our_plugin
from slicewise.migration.daemon_sets import DaemonSet, daemon_set_named, daemon_set_of
from slicewise.migration.labels import check_nobody_needs, label_to_take, labels_before_ours
from slicewise.migration.live_node import LiveNode


async def plan_migration(api: Api, live: LiveNode, ours: DaemonSet) -> Migration | None:
    """Nothing if the node is ours already."""
    their_pods = [pod for pod in live.pods if is_hami_s_plugin(pod) or is_nvidia_s_plugin(pod)]
    has_ours = any(map(is_our_plugin, live.pods))
    if has_ours and not their_pods:
        return None
    their_pod = _the_one(their_pods, live, ours)
    if has_ours:
        raise InputError(
            f"both our plugin and pod {their_pod.full_name} run on the node; "
            "first give ours a label that the node lacks, as values-beside-nvidia.yaml does"
        )
    name = daemon_set_of(their_pod)
    theirs = await daemon_set_named(api, name) if name else None
    if theirs is None:
        raise InputError(f"pod {their_pod.full_name} belongs to no DaemonSet; move the node by hand")
    bystanders = [pod for pod in live.pods if pod is not their_pod]
    their_label = label_to_take(live.node, theirs, ours, bystanders)
    labels_before = labels_before_ours(live.node, ours)
    check_nobody_needs(ours.node_selector, live.node, bystanders)
    return Migration(1, "HAMi" if is_hami_s_plugin(their_pod) else "NVIDIA", name, their_label, labels_before)


def check_node_is_up(live: LiveNode) -> None:
    if "tainted" in (why := why_shut(live.node)):
        raise InputError(f"{why}, so it could neither stop a plugin nor start one; mend that first")


async def check_way_back(api: Api, live: LiveNode, migration: Migration, ours: DaemonSet) -> None:
    if await daemon_set_named(api, migration.daemon_set) is None:
        raise InputError(f"DaemonSet {migration.daemon_set} is gone; install {migration.plugin}'s plugin again first")
    if not migration.labels_before.keys() & ours.node_selector.keys():
        raise InputError("our DaemonSet no longer selects by a label that the move gave the node; go back by hand")
    check_nobody_needs(migration.labels_before, live.node, [pod for pod in live.pods if not is_our_plugin(pod)])


def _the_one(their_pods: list[Pod], live: LiveNode, ours: DaemonSet) -> Pod:
    if len(their_pods) > 1:
        raise InputError(f"{' and '.join(pod.full_name for pod in their_pods)} are both plugins; stop one first")
    if not their_pods:
        labels = " ".join(f"{key}={value}" for key, value in ours.node_selector.items())
        raise InputError(
            f"no pod on node {live.name} is NVIDIA's plugin or HAMi's. "
            f"If it runs none, this starts ours: kubectl label node {live.name} {labels}"
        )
    return their_pods[0]
