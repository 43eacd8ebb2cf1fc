"""The doctor's check of our Deployment and DaemonSets: why their pods are not made, or do not start."""

from collections.abc import AsyncIterator, Iterator

from msgspec import field

from kube.api import Api, namespaced_path
from protocol.objects import Object, Record
from slicewise.diagnosis import objects
from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.objects import OURS, ContainerStatus, ReleasePod, Workload, full_name, list_of

_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_STARTING = ("ContainerCreating", "PodInitializing")
_SANDBOX_FAILURES = ("FailedMount", "FailedCreatePodSandBox")
_CURES_BY_WORDS = {
    "violates PodSecurity": (
        "kubectl label --overwrite namespace {namespace} pod-security.kubernetes.io/enforce=privileged"
    ),
    "insufficient quota to match these scopes": "set priorityClassQuota=true, or install in kube-system",
    "security context constraint": "set platform.openshift=true",
    "RuntimeClass": "name an existing class in devicePlugin.runtimeClassName, or set devicePlugin.createRuntimeClass",
    "no runtime for": "configure NVIDIA's container toolkit on the node, or change devicePlugin.runtimeClassName",
    "unresolvable CDI devices": "fit the chart to the node's container runtime: docs/concepts/runtimes.md",
    "hostPath type check failed": (
        "set devicePlugin.pluginPath or nvidiaDriverRoot to the host's: docs/tasks/platforms.md"
    ),
    "not found": "run `helm upgrade` with the chart, which makes its objects again",
}


class _Involved(Record):
    uid: str = ""


class _Event(Object):
    involved_object: _Involved = field(default_factory=_Involved)
    reason: str = ""
    message: str = ""
    last_timestamp: str | None = None


async def check_workloads(api: Api) -> AsyncIterator[Finding]:
    """Raises ApiError."""
    for deployment in await list_of(api, objects.DEPLOYMENTS, Workload, labels=OURS):
        for condition in deployment.status.conditions:
            if (condition.type, condition.status) == ("ReplicaFailure", "True"):
                yield _cannot_make_pods("Deployment", deployment, condition.message)

    for daemon_set in await list_of(api, objects.DAEMON_SETS, Workload, labels=OURS):
        status = daemon_set.status
        if status.current_number_scheduled < status.desired_number_scheduled:
            warnings = await _warnings(api, daemon_set.metadata.namespace, "DaemonSet")
            if message := _latest(warnings, daemon_set, ("FailedCreate",)):
                yield _cannot_make_pods("DaemonSet", daemon_set, message)

    async for finding in _check_pods(api):
        yield finding


def _cannot_make_pods(kind: str, workload: Workload, message: str) -> Finding:
    namespace = workload.metadata.namespace
    name = workload.metadata.name
    cure = _cure_for(message, namespace) or f"mend that; kubectl describe {kind.lower()} -n {namespace} {name}"
    return Finding(f"{kind} {full_name(workload)} cannot make its pods: {message}", cure)


async def _check_pods(api: Api) -> AsyncIterator[Finding]:
    """A DaemonSet's pods mostly fail alike, so those with one cause are told once."""
    pods = await list_of(api, objects.PODS, ReleasePod, labels=OURS)
    pods = [pod for pod in pods if not pod.is_ready and not pod.metadata.deletion_timestamp]
    warnings: list[_Event] = []
    for namespace in {pod.metadata.namespace for pod in pods if pod.spec.node_name and pod.status.phase == "Pending"}:
        warnings += await _warnings(api, namespace, "Pod")

    alike: dict[str, list[tuple[ReleasePod, str]]] = {}
    for pod in pods:
        if trouble := next(_troubles(pod, warnings), None):
            alike.setdefault(trouble.problem, []).append((pod, trouble.cure))
    for problem, [(pod, cure), *others] in alike.items():
        where = f" on node {pod.spec.node_name}" if pod.spec.node_name else ""
        more = f", like {len(others)} more," if others else ""
        yield Finding(f"pod {full_name(pod)}{where}{more} {problem}", cure)


def _troubles(pod: ReleasePod, warnings: list[_Event]) -> Iterator[Finding]:
    namespace = pod.metadata.namespace
    describe = f"kubectl describe pod -n {namespace} {pod.metadata.name}"
    for condition in pod.status.conditions:
        if (condition.type, condition.status) == ("PodScheduled", "False"):
            yield Finding(f"finds no node: {condition.message}", "change its nodeSelector, tolerations or resources")
    statuses = [*pod.status.init_container_statuses, *pod.status.container_statuses]
    for status in statuses:
        waiting = status.state.waiting
        if waiting is None or waiting.reason in _STARTING:
            continue
        if waiting.reason in _PULL_FAILURES:
            yield Finding(f"cannot pull the image {status.image}", f"{_pull_cure(status)}; {describe} has the error")
        elif waiting.reason == "CrashLoopBackOff":
            yield _crashes(pod, status)
        else:
            cure = _cure_for(waiting.message, namespace) or describe
            yield Finding(f"cannot start container {status.name}: {waiting.message or waiting.reason}", cure)
    has_begun = any(status.state.waiting is None for status in statuses)
    if not has_begun and (message := _latest(warnings, pod, _SANDBOX_FAILURES)):
        yield Finding(f"cannot start: {message}", _cure_for(message, namespace) or describe)


def _pull_cure(status: ContainerStatus) -> str:
    if status.name == "kube-scheduler":
        return "set scheduler.kubeScheduler.image to one that the node can pull, or global.imageRegistry to your mirror"
    return "build and push our image, and set image.repository, image.tag and imagePullSecrets to match"


def _crashes(pod: ReleasePod, status: ContainerStatus) -> Finding:
    namespace = pod.metadata.namespace
    ended = status.last_state.terminated
    logs = f"kubectl logs -n {namespace} {pod.metadata.name} -c {status.name} --previous"
    if ended is None:
        return Finding(f"keeps restarting container {status.name}", logs)
    if ended.reason == "OOMKilled":
        return Finding(f"runs out of memory in container {status.name}", "raise its memory limit in the chart's values")
    if ended.reason == "StartError":  # The runtime's own error, so the container has no log.
        cure = _cure_for(ended.message, namespace) or "check the node's container runtime: docs/concepts/runtimes.md"
        return Finding(f"cannot start container {status.name}: {ended.message}", cure)
    return Finding(f"keeps restarting container {status.name}, which ends with status {ended.exit_code}", logs)


def _cure_for(message: str, namespace: str) -> str:
    cures = (cure for words, cure in _CURES_BY_WORDS.items() if words in message)
    return next(cures, "").format(namespace=namespace)


async def _warnings(api: Api, namespace: str, kind: str) -> list[_Event]:
    path = namespaced_path(namespace, "events")
    return await list_of(api, path, _Event, fields=f"type=Warning,involvedObject.kind={kind}")


def _latest(events: list[_Event], about: Object, reasons: tuple[str, ...]) -> str:
    own = [event for event in events if event.involved_object.uid == about.metadata.uid and event.reason in reasons]
    return max(own, key=lambda event: event.last_timestamp or "").message if own else ""
