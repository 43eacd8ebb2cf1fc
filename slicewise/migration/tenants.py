"""Whether a node's pods can stay while its plugin changes. The checks raise InputError."""

from collections.abc import Iterator, Sequence

from protocol import keys
from protocol.errors import InputError
from protocol.family import Names
from protocol.objects import Node, Pod, Role
from protocol.resources import device_count
from slicewise.cluster.view import Cluster
from slicewise.terminal import counted

_MOST_NAMED = 5


def holders(cluster: Cluster, names: Names) -> list[Pod]:
    """The pods that have cards, in a cluster of one node."""
    pods = (pod for pod in cluster.pods.values() if names.count_resource in dict(cluster.settings.ask_of(pod).counts))
    return sorted(pods, key=lambda pod: pod.full_name)


def is_booked(pod: Pod) -> bool:
    return pod.metadata.annotations.get(keys.ASSIGNED_NODE) == pod.spec.node_name


def is_admitted(pod: Pod) -> bool:
    """The kubelet reports on a pod's containers only once it has given them their devices."""
    return pod.started or bool(pod.status.container_statuses or pod.status.init_container_statuses)


def check_adoptable(cluster: Cluster, node: Node, names: Names) -> None:
    for pod in cluster.pods.values():
        if obstacle := next(_obstacles(cluster, pod, node, names), ""):
            raise InputError(f"we could not adopt pod {pod.full_name}, since {obstacle}; let it end, or evict it")


def check_nvidia_s_plugin_would_know(cluster: Cluster, names: Names) -> None:
    """It would give their cards out again, since the kubelet knows those only by our ids."""
    if ours := [pod for pod in holders(cluster, names) if is_booked(pod) and not _is_adopted(pod)]:
        raise InputError(
            f"NVIDIA's plugin would give out the cards of {named(ours)} again; "
            "let those end, or evict them with `slicewise drain`"
        )


def named(pods: Sequence[Pod]) -> str:
    names = ", ".join(pod.full_name for pod in pods[:_MOST_NAMED])
    return f"{counted(len(pods), 'pod')} ({names}{', ...' if len(pods) > _MOST_NAMED else ''})"


def _is_adopted(pod: Pod) -> bool:
    return keys.ADOPTED in pod.metadata.annotations


def _obstacles(cluster: Cluster, pod: Pod, node: Node, names: Names) -> Iterator[str]:
    counts = dict(cluster.settings.ask_of(pod).counts)
    for resource in counts:
        if resource.startswith((*names.profile_prefixes, f"{names.count_resource}.")):
            yield f"it holds {resource}, which our plugin does not advertise"
    if names.count_resource in counts and "-MIG-" in node.metadata.labels.get("nvidia.com/gpu.product", ""):
        yield "it holds a MIG instance"
    asked = [(role, device_count(container, names.count_resource)) for container, role in pod.containers()]
    of_apps = sum(count for role, count in asked if role is Role.APP)
    if any(role is Role.INIT and count > of_apps for role, count in asked):
        yield "an init container has more cards than the others, and the kubelet does not tell which"
