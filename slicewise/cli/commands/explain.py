"""`slicewise explain`: why a pod waits and what would make it fit, or where it runs."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

import msgspec

from kube.api import Api, ApiError, pod_path
from placement.search.constraints import PodConstraints
from placement.search.other_plugins import OtherPlugins
from protocol.accounting.holders import read_holders
from protocol.codecs.nomination import read_nomination
from protocol.codecs.resize import read_status
from protocol.devices import Grant
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.resources import uncounted_profiles
from protocol.text import decode_json
from slicewise.cluster.manifests import read_pods
from slicewise.cluster.view import Cluster, empty_cluster
from slicewise.cluster.waiting import explain_waiting
from slicewise.config.connection import Connection, run_with_api
from slicewise.config.records import settings_from
from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.release.device_classes import mapped_resources, why_stopped
from slicewise.terminal import printable
from webhook.admission import DeniedError, WebhookSettings, admit

_VERBS_BY_PHASE = {"Running": "runs", "Succeeded": "ran", "Failed": "failed"}


class _Flags(Connection, frozen=True):
    pod: str | None
    filename: Path | None
    namespace: str | None
    scheduler_name: str
    allow_privileged: bool
    allow_privileged_namespaces: frozenset[str]


def run(args: Namespace) -> int:
    flags = settings_from(args, _Flags)
    if bool(flags.pod) == bool(flags.filename):
        raise InputError("give a pod's name, or -f FILE")
    # A manifest is read first, so that a mistake in it is told without a login.
    new_pods = read_pods(flags.filename, namespace="") if flags.filename else []
    explainer, pods = run_with_api(flags, partial(_load, flags, empty_cluster(args), new_pods))
    for number, (pod, constraints) in enumerate(pods):
        if number > 0:
            print()
        lines = explainer.new(pod, constraints) if flags.filename else explainer.existing(pod, constraints)
        print("\n".join(map(printable, lines)))
    return 0


async def _load(
    flags: _Flags, cluster: Cluster, new_pods: list[tuple[Pod, PodConstraints]], api: Api
) -> tuple["_Explainer", list[tuple[Pod, PodConstraints]]]:
    namespace = flags.namespace or api.default_namespace
    for pod, _ in new_pods:
        pod.metadata.namespace = pod.metadata.namespace or namespace
    pods = [await _fetch(api, namespace, flags.pod)] if flags.pod else new_pods
    await cluster.load(api)
    mapped = {}
    with suppress(ApiError):  # Reading nodes and pods is all that this command may demand.
        mapped = await mapped_resources(api, cluster.settings.families, scheduler_name=flags.scheduler_name)
    return _Explainer(flags, cluster, mapped), pods


async def _fetch(api: Api, namespace: str, name: str) -> tuple[Pod, PodConstraints]:
    raw = await api.find(pod_path(namespace, name), msgspec.Raw)
    if raw is None:
        raise InputError(f"there is no pod {name} in namespace {namespace}; give another with -n")
    return decode_json(raw, Pod, what="the pod"), decode_json(raw, PodConstraints, what="the pod")


class _Explainer:
    """Its methods yield the lines to print."""

    def __init__(self, flags: _Flags, cluster: Cluster, mapped: Mapping[str, Finding]) -> None:
        """`mapped` has the resources of ours that a DeviceClass maps."""
        self._flags = flags
        self._cluster = cluster
        self._families = cluster.settings.families
        self._mapped = mapped

    def new(self, pod: Pod, constraints: PodConstraints) -> Iterator[str]:
        try:
            admission = admit(pod, self._webhook_settings)
        except (DeniedError, InputError) as error:
            yield f"{pod.full_name} would be refused: {error}"
            return
        if pod.spec.node_name:
            selector = constraints.spec.node_selector or {}
            constraints.spec.node_selector = {**selector, "kubernetes.io/hostname": pod.spec.node_name}
        for warning in admission.warnings:
            yield f"Warning: {warning}"
        yield from self._fit(pod, constraints, waits="would wait")

    def existing(self, pod: Pod, constraints: PodConstraints) -> Iterator[str]:
        if pod.spec.node_name:
            yield from self._placed(pod, constraints)
        elif gates := constraints.spec.scheduling_gates:
            names = ", ".join(gate.name for gate in gates)
            yield f"{pod.full_name} waits for its scheduling gates to be removed: {names}"
        elif nomination := read_nomination(pod):
            victims_left = [victim.full_name for victim in nomination.awaited if victim.uid in self._cluster.pods]
            preempted = f"{pod.full_name} has preempted on {nomination.node}"
            if victims_left:
                yield f"{preempted}, and waits for {', '.join(victims_left)} to stop."
            else:
                yield preempted
                yield from self._fit(pod, constraints, waits="waits")
        else:
            ours = self._flags.scheduler_name
            if pod.spec.scheduler_name != ours and self._cluster.settings.fitter_for(pod).demand.claims:
                yield f"Its scheduler is {pod.spec.scheduler_name}, not {ours}: it missed the webhook."
            yield from self._fit(pod, constraints, waits="waits")

    @cached_property
    def _webhook_settings(self) -> WebhookSettings:
        other_plugins = OtherPlugins(self._families, self._cluster.ledger.nodes)
        for node in self._cluster.nodes.values():
            other_plugins.nodes.put(node)
        for pod in self._cluster.pods.values():
            other_plugins.pods.put(pod)
        return WebhookSettings(
            self._families,
            scheduler_name="",
            allow_privileged=self._flags.allow_privileged,
            privileged_namespaces=self._flags.allow_privileged_namespaces,
            is_for_another_plugin=other_plugins.should_serve,
        )

    def _fit(self, pod: Pod, constraints: PodConstraints, *, waits: str) -> Iterator[str]:
        if stopped := why_stopped(pod, self._families, self._mapped):
            yield f"{pod.full_name} {waits}: {stopped.problem}."
            yield f"The cure: {stopped.cure}."
            return
        fits_on, causes, change = explain_waiting(self._cluster, pod, constraints)
        if fits_on:
            yield f"{pod.full_name} fits now on {fits_on}."
            if last_word := constraints.last_word:
                yield f"kube-scheduler, which also checks volumes, ports and other pods, last said: {last_word}"
            elif pod.metadata.uid:
                yield "If it still waits in a few seconds, run `slicewise doctor`."
            return
        yield f"{pod.full_name} {waits}:" if causes else f"{pod.full_name} {waits}: the cluster has no nodes."
        for cause in causes:
            yield f"  {cause}"
        if self._asks_another_plugin_for_slices(pod):
            yield "It waits for another plugin's slices. Admission chooses whose a pod gets, so a new pod may get ours."
        if self._cluster.quota_problem:
            yield "Quotas were not checked, because they cannot be listed."
        yield f"The smallest change: {change}." if change else "No single change to it would fit now."

    def _asks_another_plugin_for_slices(self, pod: Pod) -> bool:
        return any(
            uncounted_profiles(container, family.names)
            for container, _ in pod.containers()
            for family in self._families.values()
        )

    def _placed(self, pod: Pod, constraints: PodConstraints) -> Iterator[str]:
        where = f"{pod.full_name} {_VERBS_BY_PHASE.get(pod.status.phase, 'is starting')} on {pod.spec.node_name}"
        yield f"{where}: {constraints.status.message}" if constraints.status.message else f"{where}."
        for family in self._families.values():
            for holder in read_holders(pod, family.names):
                for grant in holder.grants:
                    yield f"  container {holder.container} has {_described(grant)}"
        if status := read_status(pod):
            yield f"Its last resize is {status.state}: {status.message}"


def _described(grant: Grant) -> str:
    device = f"slice {grant.profile} of {grant.device_id}" if grant.profile else grant.device_id
    cost = grant.cost
    return f"{device}: {cost.memory_mib} MiB and {cost.cores} cores" if cost.memory_mib else device
