"""The objects of a release, ours or HAMi's, as the doctor reads them. The functions raise ApiError."""

from typing import Any, Generic, TypeVar

from msgspec import field

from kube.api import Api, ApiError
from protocol.objects import Object, Record

Item = TypeVar("Item")

NAME_LABEL = "app.kubernetes.io/name"
COMPONENT_LABEL = "app.kubernetes.io/component"
INSTANCE_LABEL = "app.kubernetes.io/instance"
OURS = f"{NAME_LABEL}=slicewise"

PODS = "/api/v1/pods"
CONFIG_MAPS = "/api/v1/configmaps"
DEPLOYMENTS = "/apis/apps/v1/deployments"
DAEMON_SETS = "/apis/apps/v1/daemonsets"
LEASES = "/apis/coordination.k8s.io/v1/leases"


class _List(Record, Generic[Item]):
    items: list[Item] | None = None


class Condition(Record):
    type: str = ""
    status: str = ""
    message: str = ""


class _Container(Record):
    name: str = ""
    image: str = ""
    args: list[str] = field(default_factory=list)
    command: list[str] = field(default_factory=list)


class _Reference(Record):
    name: str = ""


class _Volume(Record):
    name: str = ""
    config_map: _Reference | None = None


class PodSpec(Record):
    node_name: str = ""
    runtime_class_name: str = ""
    containers: list[_Container] = field(default_factory=list)
    volumes: list[_Volume] = field(default_factory=list)
    tolerations: list[dict[str, Any]] = field(default_factory=list)
    image_pull_secrets: list[dict[str, str]] = field(default_factory=list)

    def flag(self, name: str) -> str | None:
        """The last value that the first container is given, as in `--name=value`. A bare flag is `true`."""
        arguments = self.containers[0].args if self.containers else []
        for argument in reversed(arguments):
            flag, equals, value = argument.partition("=")
            if flag == name:
                return value if equals else "true"
        return None


class _Template(Object):
    spec: PodSpec = field(default_factory=PodSpec)


class _WorkloadSpec(Record):
    template: _Template = field(default_factory=_Template)


class _WorkloadStatus(Record):
    conditions: list[Condition] = field(default_factory=list)
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0


class Workload(Object):
    """A Deployment or a DaemonSet."""

    spec: _WorkloadSpec = field(default_factory=_WorkloadSpec)
    status: _WorkloadStatus = field(default_factory=_WorkloadStatus)

    @property
    def pod_spec(self) -> PodSpec:
        return self.spec.template.spec


class _Reason(Record):
    reason: str = ""
    message: str = ""
    exit_code: int = 0


class ContainerState(Record):
    running: Record | None = None
    waiting: _Reason | None = None
    terminated: _Reason | None = None


class ContainerStatus(Record):
    name: str = ""
    image: str = ""
    state: ContainerState = field(default_factory=ContainerState)
    last_state: ContainerState = field(default_factory=ContainerState)


class _PodStatus(Record):
    phase: str = ""
    reason: str = ""
    message: str = ""
    conditions: list[Condition] = field(default_factory=list)
    init_container_statuses: list[ContainerStatus] = field(default_factory=list)
    container_statuses: list[ContainerStatus] = field(default_factory=list)


class ReleasePod(Object):
    spec: PodSpec = field(default_factory=PodSpec)
    status: _PodStatus = field(default_factory=_PodStatus)

    @property
    def is_ready(self) -> bool:
        return any((condition.type, condition.status) == ("Ready", "True") for condition in self.status.conditions)


def full_name(item: Object) -> str:
    return f"{item.metadata.namespace}/{item.metadata.name}"


def our_component(component: str) -> str:
    """A label selector."""
    return f"{OURS},{COMPONENT_LABEL}={component}"


def restricted_pod_spec(container: dict[str, Any]) -> dict[str, Any]:
    """Of a pod with only this container, which passes Pod Security `restricted`."""
    no_privileges = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    return {
        "containers": [{**container, "securityContext": no_privileges}],
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    }


async def list_of(api: Api, path: str, record: type[Item], *, labels: str = "", fields: str = "") -> list[Item]:
    """A kind that the cluster does not have gives no items."""
    query = {key: value for key, value in (("labelSelector", labels), ("fieldSelector", fields)) if value}
    try:
        return (await api.get(path, _List[record], query=query)).items or []  # type: ignore[valid-type]
    except ApiError as error:
        if error.status == 404:
            return []
        raise
