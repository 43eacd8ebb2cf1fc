"""Which labels take another plugin off a node, and bring ours. The functions raise InputError."""

from collections.abc import Iterator, Mapping, Sequence

from msgspec import structs

from protocol.errors import InputError
from protocol.objects import Node, Pod
from protocol.selectors import affinity_allows, untolerated_taints
from slicewise.diagnosis.objects import full_name
from slicewise.migration.daemon_sets import DaemonSet

Changes = Mapping[str, str | None]
"""None removes a label."""

_OPERATOR_LABEL = "nvidia.com/gpu.deploy.device-plugin"
_MANAGED_DOMAINS = ("kubernetes.io", "k8s.io", "google.com", "amazonaws.com", "azure.com", "karpenter.sh", "nvidia.com")
_GUIDE = "see docs/tasks/beside-nvidia.md"


def switching_off(key: str) -> Changes:
    """The GPU Operator would put its label back, but leaves it at false."""
    return {key: "false" if key == _OPERATOR_LABEL else None}


def labels_before_ours(node: Node, ours: DaemonSet) -> dict[str, str | None]:
    """What the node has in place of each label that our DaemonSet wants."""
    labels, name = node.metadata.labels, full_name(ours)
    before = {key: labels.get(key) for key, value in ours.node_selector.items() if labels.get(key) != value}
    for key in filter(_is_managed, before):
        raise InputError(f"DaemonSet {name} wants the label {key}={ours.node_selector[key]}, which is not ours to set")
    template = ours.spec.template
    if not affinity_allows(template, _relabelled(node, ours.node_selector)):
        raise InputError(f"the affinity of DaemonSet {name} rules the node out; change devicePlugin.affinity")
    for taint in untolerated_taints(template, node):
        if not taint.key.startswith("node.kubernetes.io/"):  # Every DaemonSet's pods are given these tolerations.
            raise InputError(f"DaemonSet {name} does not tolerate the taint {taint.key}; see devicePlugin.tolerations")
    return before


def label_to_take(node: Node, theirs: DaemonSet, ours: DaemonSet, bystanders: Sequence[Pod]) -> tuple[str, str]:
    """One by which their DaemonSet selects the node, and that nothing else there needs."""
    objections = []
    for key, value in theirs.node_selector.items():
        objection = next(_objections(key, node, ours, bystanders), "")
        if not objection:
            return key, value
        objections.append(f"{key}, {objection}")
    why = f"selects it only by {'; and '.join(objections)}" if objections else "has no nodeSelector"
    cure = f"give that DaemonSet a node label of its own, and ours another: {_GUIDE}"
    raise InputError(f"no label can take {full_name(theirs)} off the node, since it {why}. The cure: {cure}")


def check_nobody_needs(changes: Changes, node: Node, pods: Sequence[Pod]) -> None:
    if pod := _first_put_off(changes, node, pods):
        raise InputError(f"pod {pod.full_name} selects the node by a label that would change; end that pod first")


def spelled(changes: Changes) -> str:
    """As `kubectl label` takes them."""
    return " ".join(f"{key}-" if value is None else f"{key}={value}" for key, value in changes.items())


def _objections(key: str, node: Node, ours: DaemonSet, bystanders: Sequence[Pod]) -> Iterator[str]:
    if key in ours.node_selector:
        yield "which ours wants too"
    if _is_managed(key):
        yield "which is not ours to remove"
    if pod := _first_put_off(switching_off(key), node, bystanders):
        yield f"which pod {pod.full_name} needs too"


def _is_managed(key: str) -> bool:
    """Whether some controller keeps it, and others rely on it."""
    return key != _OPERATOR_LABEL and key.rpartition("/")[0].endswith(_MANAGED_DOMAINS)


def _first_put_off(changes: Changes, node: Node, pods: Sequence[Pod]) -> Pod | None:
    """A DaemonSet deletes such a pod at once, and the kubelet fails any other when it next starts."""
    after = _relabelled(node, changes)
    return next((pod for pod in pods if _selects(pod, node) and not _selects(pod, after)), None)


def _selects(pod: Pod, node: Node) -> bool:
    return (pod.spec.node_selector or {}).items() <= node.metadata.labels.items() and affinity_allows(pod, node)


def _relabelled(node: Node, changes: Changes) -> Node:
    labels = {key: value for key, value in {**node.metadata.labels, **changes}.items() if value is not None}
    return structs.replace(node, metadata=structs.replace(node.metadata, labels=labels))
