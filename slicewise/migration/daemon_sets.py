"""The DaemonSets of the two plugins. The functions raise InputError and ApiError."""

from msgspec import field

from kube.api import Api, namespaced_path
from protocol.errors import InputError
from protocol.objects import Object, Pod, Record
from slicewise.cluster.pods import owners_of
from slicewise.diagnosis.objects import DAEMON_SETS, full_name, list_of, our_component


class _Spec(Record):
    template: Pod = field(default_factory=Pod)


class DaemonSet(Object):
    spec: _Spec = field(default_factory=_Spec)

    @property
    def node_selector(self) -> dict[str, str]:
        return self.spec.template.spec.node_selector or {}


async def our_daemon_set(api: Api) -> DaemonSet:
    match await list_of(api, DAEMON_SETS, DaemonSet, labels=our_component("device-plugin")):
        case [only]:
            return only
        case []:
            raise InputError("our plugin has no DaemonSet; install the chart first: docs/tasks/beside-nvidia.md")
        case several:
            raise InputError(f"our plugin has the DaemonSets {', '.join(map(full_name, several))}; keep only one")


async def daemon_set_named(api: Api, namespace_and_name: str) -> DaemonSet | None:
    namespace, _, name = namespace_and_name.partition("/")
    return await api.find(namespaced_path(namespace, "daemonsets", name, group="/apis/apps/v1"), DaemonSet)


def daemon_set_of(pod: Pod) -> str:
    """As NAMESPACE/NAME, or nothing."""
    names = (owner.name for owner in owners_of(pod) if owner.kind == "DaemonSet")
    return next((f"{pod.metadata.namespace}/{name}" for name in names), "")
