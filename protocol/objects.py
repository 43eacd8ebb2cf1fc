"""The fields of Kubernetes objects that we read. Decoding skips all others."""

from collections.abc import Iterator
from enum import Enum
from typing import Any

from msgspec import Struct, field

from protocol.quantity import Quantity


class Record(Struct, rename="camel", gc=False):
    pass


class Metadata(Record):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    annotations: dict[str, str] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    deletion_timestamp: str | None = None


class Object(Record):
    metadata: Metadata = field(default_factory=Metadata)


class Resources(Record):
    limits: dict[str, Quantity] = field(default_factory=dict)
    requests: dict[str, Quantity] = field(default_factory=dict)


class EnvVar(Record):
    name: str = ""
    value: str = ""


class SecurityContext(Record):
    privileged: bool | None = None


class Container(Record):
    name: str = ""
    resources: Resources = field(default_factory=Resources)
    restart_policy: str = ""
    env: list[EnvVar] = field(default_factory=list)
    security_context: SecurityContext | None = None

    def quantity(self, resource: str) -> Quantity | None:
        return self.resources.limits.get(resource, self.resources.requests.get(resource))


class NodeSelector(Record):
    node_selector_terms: list[dict[str, list[Any]]] | None = None


class NodeAffinity(Record):
    required: NodeSelector | None = field(default=None, name="requiredDuringSchedulingIgnoredDuringExecution")
    preferred: list[Any] | None = field(default=None, name="preferredDuringSchedulingIgnoredDuringExecution")


class PodAffinity(Record):
    preferred: list[Any] | None = field(default=None, name="preferredDuringSchedulingIgnoredDuringExecution")


class Affinity(Record):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Record):
    when_unsatisfiable: str = ""


class PodSpec(Record):
    node_name: str = ""
    scheduler_name: str = ""
    runtime_class_name: str | None = None
    containers: list[Container] | None = None
    init_containers: list[Container] | None = None
    affinity: Affinity | None = None
    topology_spread_constraints: list[SpreadConstraint] | None = None


class PodStatus(Record):
    phase: str = ""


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
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def started(self) -> bool:
        return self.status.phase == "Running"

    @property
    def has_soft_preferences(self) -> bool:
        affinity = self.spec.affinity or Affinity()
        kinds = (affinity.node_affinity, affinity.pod_affinity, affinity.pod_anti_affinity)
        return any(kind and kind.preferred for kind in kinds) or any(
            spread.when_unsatisfiable == "ScheduleAnyway" for spread in self.spec.topology_spread_constraints or ()
        )

    def containers(self) -> Iterator[tuple[Container, Role]]:
        """In the order in which the kubelet admits and starts them."""
        for container in self.spec.init_containers or ():
            yield container, Role.SIDECAR if container.restart_policy == "Always" else Role.INIT
        for container in self.spec.containers or ():
            yield container, Role.APP


class NodeStatus(Record):
    allocatable: dict[str, Quantity] = field(default_factory=dict)


class Node(Object):
    status: NodeStatus = field(default_factory=NodeStatus)
