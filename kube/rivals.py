"""HAMi's schedulers that serve the same name as we do. Two ledgers would each give away the same room."""

from collections.abc import Iterable

from msgspec import field

from kube.api import Api
from kube.watch import UNFINISHED_PODS, Pace, Watcher
from protocol.objects import Object, Record

_LABEL = "app.kubernetes.io/component=hami-scheduler"
_FLAG = "--scheduler-name="


class _Container(Record):
    command: list[str] = field(default_factory=list)
    args: list[str] = field(default_factory=list)


class _Spec(Record):
    node_name: str = ""
    containers: list[_Container] = field(default_factory=list)


class _Pod(Object):
    spec: _Spec = field(default_factory=_Spec)


class Rivals:
    def __init__(
        self, api: Api, scheduler_name: str, namespaces: Iterable[str] = (), *, pace: Pace | None = None
    ) -> None:
        """With `namespaces`, only pods there count, so that no tenant can stop us by a label."""
        self.watcher = Watcher(api, "/api/v1/pods", _Pod, self, fields=UNFINISHED_PODS, labels=_LABEL, pace=pace)
        self._name = scheduler_name
        self._namespaces = frozenset(namespaces)
        self._pods: dict[str, str] = {}

    @property
    def problem(self) -> str:
        if not self._pods:
            return ""
        return f"HAMi's scheduler also serves the name {self._name}, in pod {min(self._pods.values())}"

    def uids(self) -> Iterable[str]:
        return self._pods

    def put(self, pod: _Pod) -> None:
        metadata = pod.metadata
        may_count = not self._namespaces or metadata.namespace in self._namespaces
        if may_count and pod.spec.node_name and self._name in _served_names(pod):
            self._pods[metadata.uid] = f"{metadata.namespace}/{metadata.name}"

    def drop(self, uid: str) -> None:
        self._pods.pop(uid, None)


def _served_names(pod: _Pod) -> set[str]:
    words = (word for container in pod.spec.containers for word in (*container.command, *container.args))
    names = {word.removeprefix(_FLAG) for word in words if word.startswith(_FLAG)}
    return names or {"hami-scheduler"}
