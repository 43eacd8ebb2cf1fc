"""The fields of Kubernetes objects that we read. Decoding skips all others."""

from collections.abc import Iterator, Sequence
from enum import Enum
from typing import Any

from msgspec import Struct, field, json

from protocol.quantity import Quantity


class Record(Struct, rename="camel", gc=False):
    pass


class OwnerReference(Record):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Metadata(Record):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    annotations: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    deletion_timestamp: str | None = None
    """When its grace period ends."""
    creation_timestamp: str | None = None
    owner_references: list[OwnerReference] | None = None


class Object(Record):
    metadata: Metadata = field(default_factory=Metadata)


class ConfigMap(Object):
    data: dict[str, str] = field(default_factory=dict)


class _NamedClaim(Record):
    name: str = ""
    request: str | None = None


class Resources(Record):
    limits: dict[str, Quantity] = field(default_factory=dict)
    requests: dict[str, Quantity] = field(default_factory=dict)
    claims: list[_NamedClaim] | None = None


class EnvVar(Record):
    name: str = ""
    value: str = ""


class SecurityContext(Record):
    privileged: bool | None = None


class Lifecycle(Record):
    post_start: dict[str, Any] | None = None


class _RestartRule(Record):
    action: str = ""


class _Port(Record):
    host_port: int = 0


class Container(Record):
    name: str = ""
    image: str = ""
    resources: Resources = field(default_factory=Resources)
    restart_policy: str = ""
    env: list[EnvVar] = field(default_factory=list)
    security_context: SecurityContext | None = None
    lifecycle: Lifecycle | None = None
    restart_policy_rules: list[_RestartRule] | None = None
    ports: list[_Port] | None = None

    def quantity(self, resource: str) -> Quantity | None:
        return self.resources.limits.get(resource, self.resources.requests.get(resource))


class NodeSelector(Record):
    node_selector_terms: list[dict[str, list[Any]]] | None = None


class NodeAffinity(Record):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: list[Any] | None = field(default=None, name="preferredDuringSchedulingIgnoredDuringExecution")


class AffinityTerm(Record):
    namespaces: list[str] | None = None
    namespace_selector: dict[str, Any] | None = None
    topology_key: str = ""
    label_selector: dict[str, Any] | None = None
    mismatch_label_keys: list[str] | None = None


class WeightedTerm(Record):
    pod_affinity_term: AffinityTerm = field(default_factory=AffinityTerm)


class PodAffinity(Record):
    required: list[AffinityTerm] | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: list[WeightedTerm] | None = field(default=None, name="preferredDuringSchedulingIgnoredDuringExecution")

    @property
    def crosses_namespaces(self) -> bool:
        terms = *(self.required or ()), *(each.pod_affinity_term for each in self.preferred or ())
        return any(term.namespaces or term.namespace_selector is not None for term in terms)


class Affinity(Record):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Record):
    when_unsatisfiable: str = ""


class Taint(Record):
    key: str = ""
    value: str = ""
    effect: str = ""


class Toleration(Record):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def covers(self, taint: Taint) -> bool:
        has_key = self.key in ("", taint.key) and self.effect in ("", taint.effect)
        return has_key and (self.operator == "Exists" or (bool(self.key) and self.value == taint.value))


class SchedulingGroup(Record):
    pod_group_name: str | None = None


class SchedulingGate(Record):
    name: str = ""


class _EmptyDir(Record):
    medium: str = ""


class _Volume(Record):
    empty_dir: _EmptyDir | None = None
    host_path: Record | None = None
    persistent_volume_claim: Record | None = None
    ephemeral: Record | None = None


class PodClaim(Record):
    """An entry of a pod's `resourceClaims`, or of their statuses."""

    name: str = ""
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class PodSpec(Record):
    node_name: str = ""
    overhead: dict[str, Quantity] | None = None
    resources: Resources | None = None
    scheduler_name: str = ""
    runtime_class_name: str | None = None
    priority_class_name: str = ""
    priority: int = 0
    preemption_policy: str = ""
    active_deadline_seconds: int | None = None
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    affinity: Affinity | None = None
    topology_spread_constraints: list[SpreadConstraint] | None = None
    node_selector: dict[str, str] | None = None
    tolerations: list[Toleration] | None = None
    scheduling_group: SchedulingGroup | None = None
    workload_ref: Record | None = None
    """Kubernetes 1.35's name for the group."""
    termination_grace_period_seconds: int | None = None
    scheduling_gates: list[SchedulingGate] | None = None
    volumes: list[_Volume] | None = None
    resource_claims: list[PodClaim] | None = None


class Termination(Record):
    exit_code: int = 0


class ContainerState(Record):
    terminated: Termination | None = None
    running: Record | None = None


class ContainerStatus(Record):
    name: str = ""
    state: ContainerState = field(default_factory=ContainerState)
    container_id: str = field(default="", name="containerID")


class PodCondition(Record):
    reason: str = ""


class PodStatus(Record):
    phase: str = ""
    init_container_statuses: list[ContainerStatus] = field(default_factory=list)
    container_statuses: list[ContainerStatus] = field(default_factory=list)
    nominated_node_name: str = ""
    """Where kube-scheduler has evicted pods for it."""
    start_time: str | None = None
    conditions: Sequence[PodCondition] = ()
    resource_claim_statuses: Sequence[PodClaim] = ()


class Role(Enum):
    """When a container runs: an init container alone with the sidecars before it, the others until the pod ends."""

    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


class Pod(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)

    @property
    def full_name(self) -> str:
        return f"{self.metadata.namespace}/{self.metadata.name}"

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.metadata.owner_references or () if owner.controller), None)

    @property
    def controller_uid(self) -> str:
        controller = self.controller
        return controller.uid if controller else ""

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def started(self) -> bool:
        return self.status.phase == "Running"

    @property
    def has_begun(self) -> bool:
        """Whether any of its containers has been started."""
        statuses = *self.status.init_container_statuses, *self.status.container_statuses
        return self.started or any(status.state.running or status.state.terminated for status in statuses)

    @property
    def was_found_unschedulable(self) -> bool:
        return any(condition.reason == "Unschedulable" for condition in self.status.conditions)

    @property
    def initialized(self) -> bool:
        """Whether every plain init container has succeeded, and no rule of the pod can make it run again."""
        rules = (rule for container, _ in self.containers() for rule in container.restart_policy_rules or ())
        if any(rule.action == "RestartAllContainers" for rule in rules):
            return False
        succeeded = {
            each.name for each in self.status.init_container_statuses if each.state.terminated == Termination(0)
        }
        return all(container.name in succeeded for container, role in self.containers() if role is Role.INIT)

    @property
    def has_soft_preferences(self) -> bool:
        affinity = self.spec.affinity or Affinity()
        kinds = (affinity.node_affinity, affinity.pod_affinity, affinity.pod_anti_affinity)
        return any(kind and kind.preferred for kind in kinds) or any(
            spread.when_unsatisfiable == "ScheduleAnyway" for spread in self.spec.topology_spread_constraints or ()
        )

    @property
    def has_rules_we_cannot_check(self) -> bool:
        """Only kube-scheduler then knows which nodes may take it."""
        return bool(self.spec.resource_claims) or self.has_such_rules_besides_claims

    @property
    def has_such_rules_besides_claims(self) -> bool:
        spec, affinity = self.spec, self.spec.affinity or Affinity()
        return (
            any(volume.persistent_volume_claim or volume.ephemeral for volume in spec.volumes or ())
            or any(port.host_port for container, _ in self.containers() for port in container.ports or ())
            or any(kind and kind.required for kind in (affinity.pod_affinity, affinity.pod_anti_affinity))
            or any(spread.when_unsatisfiable == "DoNotSchedule" for spread in spec.topology_spread_constraints or ())
        )

    def requests_key(self) -> bytes:
        """Equal for pods that ask for the same, annotations aside."""
        spec = self.spec
        inits = [(each.name, each.resources, each.restart_policy) for each in spec.init_containers or ()]
        apps = [(each.name, each.resources) for each in spec.containers or ()]
        return json.encode((inits, apps, spec.overhead, spec.resources))

    def container_with(self, claim: str, request: str) -> str:
        """The last container to start that names this request of a DRA claim. Empty if none does."""
        wanted = (None, "", request.partition("/")[0])
        name = ""
        for container, _ in self.containers():
            if any(each.name == claim and each.request in wanted for each in container.resources.claims or ()):
                name = container.name
        return name

    def containers(self) -> Iterator[tuple[Container, Role]]:
        """In the order in which the kubelet admits and starts them."""
        for container in self.spec.init_containers or ():
            yield container, Role.SIDECAR if container.restart_policy == "Always" else Role.INIT
        for container in self.spec.containers or ():
            yield container, Role.APP


class NodeStatus(Record):
    capacity: dict[str, Quantity] = field(default_factory=dict)
    allocatable: dict[str, Quantity] = field(default_factory=dict)


class NodeSpec(Record):
    unschedulable: bool = False
    taints: list[Taint] | None = None


class Node(Object):
    spec: NodeSpec = field(default_factory=NodeSpec)
    status: NodeStatus = field(default_factory=NodeStatus)
