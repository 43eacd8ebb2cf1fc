"""The rules of admission. Admitting an admitted pod changes nothing."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from msgspec import json

from protocol import keys
from protocol.accounting.demand import read_demand
from protocol.errors import InputError
from protocol.family import Families, system_annotations
from protocol.gangs.membership import TAKEN_FROM, membership_of
from protocol.gangs.wishes import read_wishes
from protocol.memo import Memo
from protocol.objects import Container, Pod
from protocol.policy import Policy, policy_warnings, read_policy
from protocol.queues.tickets import Verdict
from protocol.requests import Demand
from protocol.spelling import meant_resource
from webhook import patch
from webhook.claim_pods import Claims
from webhook.completion import Completed, apply_to_pod, complete_containers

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
    privileged_namespaces: frozenset[str] = frozenset()
    """Where privileged GPU pods are admitted even without `allow_privileged`. `*` stands for all."""
    is_for_another_plugin: Callable[[Pod], bool] = lambda pod: False
    """Whether the partitions that the pod asks for by profile are to come from a plugin that advertises them."""
    take_over_schedulers: frozenset[str] = frozenset()
    gangs: bool = True
    queue_verdict: Callable[[Pod], Verdict] = lambda pod: Verdict()
    claims: Claims | None = None
    """Only with DRA."""
    _demands: Memo[Demand] = field(default_factory=Memo, init=False, repr=False, compare=False)
    _completed: Memo[Completed] = field(default_factory=Memo, init=False, repr=False, compare=False)

    @cached_property
    def system_annotations(self) -> frozenset[str]:
        return system_annotations(self.families)

    def completed(self, pod: Pod) -> Completed:
        """Raises InputError."""
        leave_profiles = self.is_for_another_plugin(pod)
        key = json.encode((pod.spec.init_containers, pod.spec.containers, leave_profiles))
        return self._completed.get(key, lambda: complete_containers(pod, self.families, leave_profiles=leave_profiles))

    def demand_of(self, pod: Pod) -> Demand:
        """Raises InputError."""
        key = pod.requests_key() + json.encode(pod.metadata.annotations)
        return self._demands.get(key, lambda: read_demand(pod, self.families))


@dataclass
class Admission:
    operations: list[patch.Operation] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    note: str = ""


def admit(pod: Pod, settings: WebhookSettings) -> Admission:
    """Raises DeniedError, or InputError for a value that cannot be used."""
    if not pod.spec.containers:
        raise DeniedError("pod has no containers")
    admission = Admission()
    _strip_forgeries(pod, settings, admission)
    if _MIRROR_POD in pod.metadata.annotations and pod.spec.node_name:
        return admission  # It only shows a pod that the kubelet runs from a file.
    claims = settings.claims if pod.spec.resource_claims else None
    if not _is_ours_to_place(pod, settings):
        if claims:
            _prepare_for_claims(pod, claims, settings, admission)
        admission.note = "pod already has different scheduler assigned"
        return admission

    completed = _complete(pod, settings, admission)
    demand = settings.demand_of(pod)
    for resource, _ in demand.counts:
        if meant := meant_resource(resource, settings.families):
            admission.warnings.append(f"{resource} is no resource of ours; did you mean {meant}?")
    has_claimed_cards = claims is not None and claims.asks_for_cards(pod)
    if claims and has_claimed_cards:
        _prepare_for_claims(pod, claims, settings, admission)
        demands = claims.demands_of(pod)
        demand = next((each for each in demands if not settings.quota_refusal(pod, each)), demands[0])
    if demand.claims or has_claimed_cards:
        _check_schedulable(pod, demand, settings, admission)
    if settings.gangs and pod.spec.scheduler_name in settings.take_over_schedulers - {settings.scheduler_name}:
        _annotate(pod, {TAKEN_FROM: pod.spec.scheduler_name}, admission)
    is_member = settings.gangs and _is_a_member(pod)
    needs_us = completed.needs_scheduler or is_member or (claims and not pod.spec.node_name and claims.may_be_ours(pod))
    if needs_us or has_claimed_cards or pod.spec.scheduler_name in settings.take_over_schedulers:
        _send_to_scheduler(pod, settings, admission)
    return admission


def _is_ours_to_place(pod: Pod, settings: WebhookSettings) -> bool:
    named = pod.spec.scheduler_name
    if not settings.scheduler_name or named in ("", settings.scheduler_name, *settings.take_over_schedulers):
        return True
    return named == _DEFAULT_SCHEDULER and settings.take_over_default_scheduler


def _prepare_for_claims(pod: Pod, claims: Claims, settings: WebhookSettings, admission: Admission) -> None:
    if claims.asks_for_cards(pod):
        claims.shelf.check_containers(pod, claims.family.names)
        admission.operations += claims.hide_cards(pod, settings.families, admission.operations)
        admission.operations += claims.new_ones_first(pod)


def _is_a_member(pod: Pod) -> bool:
    """Of a gang. Raises InputError."""
    membership = membership_of(pod)
    if membership is None:
        return False
    if membership.problem:
        raise InputError(membership.problem)
    read_wishes(pod)
    return True


def _annotate(pod: Pod, values: dict[str, str], admission: Admission) -> None:
    admission.operations += patch.set_annotations(pod, values)
    pod.metadata.annotations |= values


def _complete(pod: Pod, settings: WebhookSettings, admission: Admission) -> Completed:
    """Updates the pod too, since the checks that follow are of the completed pod."""
    completed = settings.completed(pod)
    admission.operations += completed.operations
    admission.warnings += completed.warnings
    for (container, _), limits in zip(pod.containers(), completed.limits, strict=True):
        container.resources.limits |= limits
    if completed.runtime_class and not pod.spec.runtime_class_name:
        admission.operations.append(patch.add("/spec/runtimeClassName", completed.runtime_class))
    # The memo is keyed on the containers alone, and these may read any of the pod, so they stay out of it.
    for name in completed.families:
        completion = settings.families[name].complete_pod(pod)
        admission.warnings += completion.warnings
        if completion.annotations or completion.resources:
            admission.operations += apply_to_pod(pod, completion)
    return completed


def _send_to_scheduler(pod: Pod, settings: WebhookSettings, admission: Admission) -> None:
    if settings.scheduler_name and pod.spec.scheduler_name != settings.scheduler_name:
        admission.operations.append(patch.add("/spec/schedulerName", settings.scheduler_name))
    if pod.spec.workload_ref is not None or (pod.spec.scheduling_group is not None and not settings.gangs):
        admission.warnings.append(
            "this pod's group may not start all or nothing: that needs the same schedulerName on all its pods, "
            "and the feature gate GenericWorkload in scheduler.kubeScheduler.extraArgs"
        )


def _strip_forgeries(pod: Pod, settings: WebhookSettings, admission: Admission) -> None:
    if forged := settings.system_annotations.intersection(pod.metadata.annotations):
        admission.operations += patch.remove_keys("/metadata/annotations", forged)
        admission.warnings.append(f"removed annotations that only the scheduler may write: {', '.join(sorted(forged))}")
    admission.operations += patch.remove_keys("/metadata/labels", pod.metadata.labels.keys() & {keys.ASSIGNED_NODE})


def _check_schedulable(pod: Pod, demand: Demand, settings: WebhookSettings, admission: Admission) -> None:
    namespace = pod.metadata.namespace
    allows_privileged = settings.allow_privileged or not settings.privileged_namespaces.isdisjoint({namespace, "*"})
    for container, _ in pod.containers():
        if _is_privileged(container) and not allows_privileged:
            raise DeniedError(
                f"container {container.name} is privileged, so it sees every card and its limits cannot be enforced; "
                f"remove securityContext.privileged, or ask the operator to add namespace {namespace} to "
                "scheduler.allowPrivilegedNamespaces (--allow-privileged-namespaces)"
            )
    # What the extender would reject is better said now, to whoever creates the pod.
    read_policy(pod.metadata.annotations, Policy())
    if refusal := settings.quota_refusal(pod, demand):
        raise DeniedError(f"exceeding resource quota: {refusal}")
    verdict = settings.queue_verdict(pod)
    if verdict.refusal:
        raise DeniedError(verdict.refusal)
    admission.warnings += [verdict.warning] if verdict.warning else []
    admission.warnings += policy_warnings(pod.metadata.annotations)
    if node_name := pod.spec.node_name:
        admission.operations += [patch.remove("/spec/nodeName"), *patch.require_node(pod, node_name)]
        admission.warnings.append(
            f"spec.nodeName was rewritten as a required affinity to node {node_name}, so that cards can be assigned"
        )


def _is_privileged(container: Container) -> bool:
    return bool(container.security_context and container.security_context.privileged)
