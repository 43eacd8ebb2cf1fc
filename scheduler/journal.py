"""What the extender decided, as HAMi's pod events and as our own metrics."""

from collections.abc import Mapping
from heapq import nsmallest

from prometheus_client import CollectorRegistry, Counter, Histogram

from kube.events import EventWriter
from protocol.objects import Metadata, Pod
from protocol.refusals import Reason
from scheduler.wire import BindArgs

_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_NAMED_NODES = 10
_NO_CARDS = Reason.NODE_UNREGISTERED.label


class Journal:
    def __init__(self, events: EventWriter) -> None:
        self.registry = registry = CollectorRegistry()
        self.decision_seconds = Histogram(
            "slicewise_decision_seconds", "Time to answer a filter call", buckets=_BUCKETS_S, registry=registry
        )
        self.lock_wait_seconds = Histogram(
            "slicewise_lock_wait_seconds", "Time that a bind waited for its node", buckets=_BUCKETS_S, registry=registry
        )
        self._refusals = Counter(
            "slicewise_refusals", "Filter calls that found no node, by cause", ["reason"], registry=registry
        )
        self._binds = Counter("slicewise_binds", "Bind calls", ["result"], registry=registry)
        self._events = events

    def fitted(self, pod: Pod, nodes: list[str]) -> None:
        self._events.emit(pod.metadata, "FilteringSucceed", f"find fit node({_some(nodes)})")

    def refused(self, pod: Pod, messages: Mapping[str, str]) -> str:
        """Returns the chief cause: that of the most nodes which have cards."""
        nodes_by_reason = _nodes_by_reason(messages)
        for reason, nodes in nodes_by_reason.items():
            self._refusals.labels(reason).inc()
            self.filter_failed(pod, f"{len(nodes)} nodes {reason}({_some(nsmallest(_NAMED_NODES + 1, nodes))})")
        self.filter_failed(pod, f"no available node, {len(messages)} nodes do not meet")
        counts = {reason: len(nodes) for reason, nodes in nodes_by_reason.items() if reason != _NO_CARDS}
        return max(counts, key=counts.__getitem__, default=_NO_CARDS)

    def held_back(self, reason: Reason) -> None:
        """On every node alike. kube-scheduler's own event says why."""
        self._refusals.labels(reason.label).inc()

    def filter_failed(self, pod: Pod, message: str) -> None:
        if pod.metadata.uid:
            self._events.emit(pod.metadata, "FilteringFailed", message, warning=True)

    def bind_ended(self, args: BindArgs, failure: str) -> None:
        pod = Metadata(args.pod_name, args.pod_namespace, args.pod_uid)
        self._binds.labels("failed" if failure else "bound").inc()
        if failure:
            self._events.emit(pod, "BindingFailed", failure, warning=True)
        else:
            self._events.emit(
                pod, "BindingSucceed", f"Successfully binding node [{args.node}] to {pod.namespace}/{pod.name}"
            )


def _nodes_by_reason(messages: Mapping[str, str]) -> dict[str, list[str]]:
    reason_of = {message: message.partition(":")[0] for message in dict.fromkeys(messages.values())}
    if len(reason_of) == 1:  # The usual case, without a look at each node.
        return {reason: list(messages) for reason in reason_of.values()}
    nodes_by_reason: dict[str, list[str]] = {reason: [] for reason in reason_of.values()}
    nodes_by_message = {message: nodes_by_reason[reason] for message, reason in reason_of.items()}
    for name, message in messages.items():
        nodes_by_message[message].append(name)
    return nodes_by_reason


def _some(nodes: list[str]) -> str:
    return ",".join(nodes[:_NAMED_NODES]) + (",..." if len(nodes) > _NAMED_NODES else "")
