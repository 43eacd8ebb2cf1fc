"""The rules of admission. Admitting an admitted pod changes nothing."""

from collections.abc import Callable
from dataclasses import dataclass, field

from protocol import keys
from protocol.booking import read_demand
from protocol.family import Families
from protocol.objects import Container, Pod
from protocol.policy import Policy, policy_warnings, read_policy
from protocol.requests import Demand
from webhook import patch

_DEFAULT_SCHEDULER = "default-scheduler"
_MIRROR_POD = "kubernetes.io/config.mirror"


class DeniedError(Exception):
    """The pod is well-formed, but not allowed."""


@dataclass(frozen=True)
class WebhookSettings:
    families: Families
    scheduler_name: str = "hami-scheduler"
    take_over_default_scheduler: bool = True
    allow_privileged: bool = False
    quota_refusal: Callable[[Pod, Demand], str] = lambda pod, demand: ""


@dataclass
class Admission:
    operations: list[patch.Operation] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    note: str = ""


def system_annotations(families: Families) -> frozenset[str]:
    """The pod annotations that only the scheduler and the plugins may write."""
    names = [family.names for family in families.values()]
    return keys.SYSTEM_POD_ANNOTATIONS.union(
        *({each.allocated, each.to_allocate, *each.other_system_annotations} for each in names)
    )


def admit(pod: Pod, settings: WebhookSettings) -> Admission:
    """Raises DeniedError, or InputError for a value that cannot be used."""
    if not pod.spec.containers:
        raise DeniedError("pod has no containers")
    admission = Admission()
    _strip_forgeries(pod, settings.families, admission)
    if _MIRROR_POD in pod.metadata.annotations and pod.spec.node_name:
        return admission  # It only shows a pod that the kubelet runs from a file.
    ours = ("", settings.scheduler_name, _DEFAULT_SCHEDULER if settings.take_over_default_scheduler else "")
    if settings.scheduler_name and pod.spec.scheduler_name not in ours:
        admission.note = "pod already has different scheduler assigned"
        return admission

    needs_scheduler = False
    runtime_class = ""
    for path, container in patch.container_paths(pod):
        for family in settings.families.values():
            completion = family.complete(container)
            admission.operations += patch.set_resources(path, container, completion.resources)
            admission.operations += patch.set_env(path, container, completion.env)
            admission.warnings += [f"container {container.name}: {warning}" for warning in completion.warnings]
            needs_scheduler |= completion.needs_scheduler
            container.resources.limits |= completion.resources  # The checks below are of the completed pod.
            runtime_class = runtime_class or completion.runtime_class

    if runtime_class and not pod.spec.runtime_class_name:
        admission.operations.append(patch.add("/spec/runtimeClassName", runtime_class))
    if (demand := read_demand(pod, settings.families)).claims:
        _check_schedulable(pod, demand, settings, admission)
    if needs_scheduler and settings.scheduler_name and pod.spec.scheduler_name != settings.scheduler_name:
        admission.operations.append(patch.add("/spec/schedulerName", settings.scheduler_name))
    return admission


def _strip_forgeries(pod: Pod, families: Families, admission: Admission) -> None:
    if forged := system_annotations(families) & pod.metadata.annotations.keys():
        admission.operations += patch.remove_keys("/metadata/annotations", forged)
        admission.warnings.append(f"removed annotations that only the scheduler may write: {', '.join(sorted(forged))}")
    admission.operations += patch.remove_keys("/metadata/labels", pod.metadata.labels.keys() & {keys.ASSIGNED_NODE})


def _check_schedulable(pod: Pod, demand: Demand, settings: WebhookSettings, admission: Admission) -> None:
    for container, _ in pod.containers():
        if _is_privileged(container) and not settings.allow_privileged:
            raise DeniedError(
                f"container {container.name} is privileged, so it sees every card and its limits cannot be enforced; "
                "remove securityContext.privileged, or ask the operator for --allow-privileged"
            )
    # What the extender would reject is better said now, to whoever creates the pod.
    read_policy(pod.metadata.annotations, Policy())
    if refusal := settings.quota_refusal(pod, demand):
        raise DeniedError(f"exceeding resource quota: {refusal}")
    admission.warnings += policy_warnings(pod.metadata.annotations)
    if node_name := pod.spec.node_name:
        admission.operations += [patch.remove("/spec/nodeName"), *patch.require_node(pod, node_name)]
        admission.warnings.append(
            f"spec.nodeName was rewritten as a required affinity to node {node_name}, so that cards can be assigned"
        )


def _is_privileged(container: Container) -> bool:
    return bool(container.security_context and container.security_context.privileged)
