"""`slicewise explain`: why a pod waits and what would make it fit, or where it runs."""

from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress

import msgspec

from kube.api import Api, ApiError, default_namespace, pod_path
from placement.search.constraints import Particulars
from placement.search.other_plugins import OtherPlugins
from protocol.booking import read_holders
from protocol.codecs.nomination import read_nomination
from protocol.codecs.resize import read_status
from protocol.errors import InputError
from protocol.objects import Pod
from protocol.resources import uncounted_profiles
from protocol.text import decode_json
from slicewise.cluster.manifests import read_pods
from slicewise.cluster.view import Cluster, empty_cluster, with_api
from slicewise.diagnosis._device_classes import mapped_resources, why_stopped
from slicewise.diagnosis.nodes import Finding
from slicewise.diagnosis.waiting import explain_waiting
from slicewise.terminal import printable
from webhook.admission import DeniedError, WebhookSettings, admit


def run(args: Namespace) -> int:
    if bool(args.pod) == bool(args.filename):
        raise InputError("give a pod's name, or -f FILE")
    cluster, namespace = empty_cluster(args), args.namespace or default_namespace(args.kubeconfig, context=args.context)
    pods = read_pods(args.filename, namespace) if args.filename else []
    mapped: dict[str, Finding] = {}

    async def load(api: Api) -> None:
        if args.pod:
            if (raw := await api.find(pod_path(namespace, args.pod), msgspec.Raw)) is None:
                raise InputError(f"there is no pod {args.pod} in namespace {namespace}; give another with -n")
            pods.append((decode_json(raw, Pod, what="the pod"), decode_json(raw, Particulars, what="the pod")))
        await cluster.load(api)
        with suppress(ApiError):  # Reading nodes and pods is all that this command may demand.
            mapped.update(await mapped_resources(api, cluster.settings.families, scheduler_name=args.scheduler_name))

    with_api(args, load)
    for number, (pod, more) in enumerate(pods):
        if args.filename:
            lines = _new(cluster, pod, more, mapped, _admission(args, cluster))
        else:
            lines = _existing(cluster, pod, more, mapped, args.scheduler_name)
        print(*[""] * bool(number), *map(printable, lines), sep="\n")
    return 0


def _admission(args: Namespace, cluster: Cluster) -> WebhookSettings:
    other_plugins = OtherPlugins(cluster.settings.families, cluster.ledger.nodes)
    for node in cluster.nodes.values():
        other_plugins.nodes.put(node)
    for pod in cluster.pods.values():
        other_plugins.pods.put(pod)
    return WebhookSettings(
        cluster.settings.families,
        scheduler_name="",
        allow_privileged=args.allow_privileged,
        privileged_namespaces=frozenset(args.allow_privileged_namespaces),
        is_for_another_plugin=other_plugins.should_serve,
    )


def _new(
    cluster: Cluster, pod: Pod, more: Particulars, mapped: Mapping[str, Finding], settings: WebhookSettings
) -> Iterator[str]:
    try:
        admission = admit(pod, settings)
    except (DeniedError, InputError) as error:
        yield f"{pod.full_name} would be refused: {error}"
        return
    if name := pod.spec.node_name:
        more.spec.node_selector = {**(more.spec.node_selector or {}), "kubernetes.io/hostname": name}
    yield from (f"Warning: {warning}" for warning in admission.warnings)
    yield from _fit(cluster, pod, more, mapped, waits="would wait")


def _existing(
    cluster: Cluster, pod: Pod, more: Particulars, mapped: Mapping[str, Finding], scheduler_name: str
) -> Iterator[str]:
    if pod.spec.node_name:
        yield from _placed(cluster, pod, more)
    elif gates := more.spec.scheduling_gates:
        yield f"{pod.full_name} waits for its scheduling gates to be removed: {', '.join(each.name for each in gates)}"
    elif nomination := read_nomination(pod):
        left = [f"{each.namespace}/{each.name}" for each in nomination.victims if each.uid in cluster.pods]
        yield (
            f"{pod.full_name} has preempted on {nomination.node}"
            + f", and waits for {', '.join(left)} to stop." * bool(left)
        )
        yield from () if left else _fit(cluster, pod, more, mapped, waits="waits")
    else:
        if pod.spec.scheduler_name != scheduler_name and cluster.settings.fitter_for(pod).demand.claims:
            yield f"Its scheduler is {pod.spec.scheduler_name}, not {scheduler_name}: it missed the webhook."
        yield from _fit(cluster, pod, more, mapped, waits="waits")


def _fit(cluster: Cluster, pod: Pod, more: Particulars, mapped: Mapping[str, Finding], *, waits: str) -> Iterator[str]:
    families = cluster.settings.families
    if stopped := why_stopped(pod, families, mapped):
        yield f"{pod.full_name} {waits}: {stopped.problem}."
        yield f"The cure: {stopped.cure}."
        return
    fits_on, causes, change = explain_waiting(cluster, pod, more)
    if fits_on:
        yield f"{pod.full_name} fits now on {fits_on}."
        if more.last_word:
            yield f"kube-scheduler, which also checks volumes, ports and other pods, last said: {more.last_word}"
        elif pod.metadata.uid:
            yield "If it still waits in a few seconds, run `slicewise doctor`."
        return
    yield f"{pod.full_name} {waits}:" if causes else f"{pod.full_name} {waits}: the cluster has no nodes."
    yield from (f"  {cause}" for cause in causes)
    if any(
        uncounted_profiles(container, family.names) for container, _ in pod.containers() for family in families.values()
    ):
        yield "It waits for another plugin's slices. Admission chooses whose a pod gets, so a new pod may get ours."
    if cluster.quota_problem:
        yield "Quotas were not checked, because they cannot be listed."
    yield f"The smallest change: {change}." if change else "No single change to it would fit now."


def _placed(cluster: Cluster, pod: Pod, more: Particulars) -> Iterator[str]:
    verb = {"Running": "runs", "Succeeded": "ran", "Failed": "failed"}.get(pod.status.phase, "is starting")
    yield f"{pod.full_name} {verb} on {pod.spec.node_name}{f': {more.status.message}' if more.status.message else '.'}"
    for family in cluster.settings.families.values():
        for holder in read_holders(pod, family.names):
            for device_id, cost, profile in holder.grants:
                size = f": {cost.memory_mib} MiB and {cost.cores} cores" * bool(cost.memory_mib)
                yield f"  container {holder.container} has {f'slice {profile} of ' * bool(profile)}{device_id}{size}"
    if status := read_status(pod):
        yield f"Its last resize is {status.state}: {status.message}"
