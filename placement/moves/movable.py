"""Which pods may be moved."""

from collections.abc import Container

from protocol import keys
from protocol.objects import Pod
from protocol.queues.config import QueueConfig
from protocol.queues.tickets import movable_mark, read_ticket

MIN_RUNTIME_S = QueueConfig.min_runtime_s
"""Where no queues say otherwise."""
NOT_OPTED_IN = f'neither it nor its namespace has {keys.MOVABLE}: "true"'

_PINS = (("karpenter.sh/do-not-disrupt", "true"), ("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"))


def goes_with_its_node(pod: Pod) -> bool:
    controller = pod.controller
    return keys.MIRROR in pod.metadata.annotations or (controller is not None and controller.kind == "DaemonSet")


def comes_back_to(pod: Pod, scheduler_name: str) -> bool:
    """Whether we would place its replacement. The webhook takes over the default scheduler's."""
    return pod.spec.scheduler_name in (scheduler_name, "default-scheduler", "")


def why_it_stays(pod: Pod, movable_namespaces: Container[str], *, is_in_a_gang: bool) -> str:
    """Its age aside. Empty if it may move."""
    mark = movable_mark(pod.metadata)
    if mark is False or (mark is None and pod.metadata.namespace not in movable_namespaces):
        return NOT_OPTED_IN
    return "it is in a gang" if is_in_a_gang else why_it_cannot_move(pod)


def why_it_cannot_move(pod: Pod) -> str:
    """Even if it has opted in."""
    if pod.controller is None or goes_with_its_node(pod):
        return "no controller would make it again on another node"
    if pod.metadata.deletion_timestamp:
        return "it is being deleted"
    for key, value in _PINS:
        if pod.metadata.annotations.get(key, pod.metadata.labels.get(key, "")).strip().lower() == value:
            return f'it has {key}: "{value}"'
    if read_ticket(pod).is_protected:
        return "it is not preemptible"
    if any(each.host_path or (each.empty_dir and each.empty_dir.medium != "Memory") for each in pod.spec.volumes or ()):
        return "it has a local volume"
    if keys.RESIZE in pod.metadata.annotations:
        return "it was resized, and its replacement would not be"
    if pod.has_rules_we_cannot_check:
        return "its volumes, ports or rules on other pods decide where it may run"
    return ""
