"""Label selectors, node selector terms and taints, as Kubernetes matches them."""

from collections.abc import Mapping

from msgspec import ValidationError, convert, field

from protocol.objects import Node, Pod, Record, Taint

CORDON_TAINT = Taint("node.kubernetes.io/unschedulable", effect="NoSchedule")
_NOT_READY_TAINTS = ("node.kubernetes.io/unreachable", "node.kubernetes.io/not-ready")


class Requirement(Record):
    key: str = ""
    operator: str = ""
    values: list[str] | None = None

    def holds(self, labels: Mapping[str, str]) -> bool:
        value, values = labels.get(self.key), self.values or []
        if self.operator in ("Gt", "Lt"):
            try:
                return (int(value or "") - int(values[0])) * (1 if self.operator == "Gt" else -1) > 0
            except (ValueError, IndexError):
                return False
        outcomes = {"In": value in values, "NotIn": value not in values, "Exists": value is not None}
        return outcomes.get(self.operator, value is None)


class LabelSelector(Record):
    match_labels: dict[str, str] = field(default_factory=dict)
    match_expressions: list[Requirement] = field(default_factory=list)

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(e.holds(labels) for e in self.match_expressions)


class NodeTerm(Record):
    match_expressions: list[Requirement] = field(default_factory=list)
    match_fields: list[Requirement] = field(default_factory=list)

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        """An empty term matches nothing."""
        outcomes = [each.holds(labels) for each in self.match_expressions]
        outcomes += [each.holds({"metadata.name": name}) for each in self.match_fields]
        return bool(outcomes) and all(outcomes)


def why_shut(node: Node) -> str:
    """Why Kubernetes itself sends the node no ordinary pod. A pool's own taints are no such cause."""
    taints = {taint.key for taint in node.spec.taints or ()}
    for key in _NOT_READY_TAINTS:
        if key in taints:
            return f"the node is tainted {key}"
    return "the node is cordoned" if node.spec.unschedulable or CORDON_TAINT.key in taints else ""


def untolerated_taints(pod: Pod, node: Node) -> list[Taint]:
    taints = node.spec.taints or []
    if node.spec.unschedulable:
        taints = [CORDON_TAINT, *taints]
    hard = (taint for taint in taints if taint.effect in ("NoSchedule", "NoExecute"))
    return [taint for taint in hard if not any(toleration.covers(taint) for toleration in pod.spec.tolerations or ())]


def affinity_allows(pod: Pod, node: Node) -> bool:
    affinity = pod.spec.affinity and pod.spec.affinity.node_affinity
    if not affinity or not affinity.required:
        return True
    try:
        terms = convert(affinity.required.node_selector_terms or [], list[NodeTerm], strict=False)
    except ValidationError:
        return False
    return any(term.matches(node.metadata.name, node.metadata.labels) for term in terms)


def may_run_on(pod: Pod, node: Node) -> bool:
    """By its node name, selector, affinity and tolerations."""
    return (
        pod.spec.node_name in ("", node.metadata.name)
        and (pod.spec.node_selector or {}).items() <= node.metadata.labels.items()
        and affinity_allows(pod, node)
        and not untolerated_taints(pod, node)
    )
