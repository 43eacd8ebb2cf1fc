"""The answer for any one pod, from the scheduler's own admission and fit."""

from collections.abc import Hashable, Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from msgspec import json, structs

from kube.api import Api, ApiError
from kube.eviction import Budgets
from placement.queues.admitting import judge_at_creation
from placement.search.constraints import PodConstraints
from placement.search.hints import hint_for
from placement.search.other_plugins import OtherPlugins
from placement.state.gangs import GangState
from placement.victims.job import Job
from protocol import keys
from protocol.codecs.nomination import EVICTING_IDLE, RECLAIMING, Nomination, read_nomination
from protocol.errors import InputError
from protocol.gangs.membership import membership_of
from protocol.objects import Pod
from protocol.queues.tickets import Verdict, read_ticket
from protocol.refusals import Refusal
from protocol.resources import uncounted_profiles
from slicewise.cluster.gangs import read_gangs
from slicewise.cluster.pods import constraints_of
from slicewise.cluster.queues import QueueLine, line_of
from slicewise.cluster.view import VIEWER_CURE, Cluster
from slicewise.cluster.waiting import explain_waiting
from slicewise.diagnosis.finding import Finding
from slicewise.diagnosis.release.device_classes import mapped_resources, why_stopped
from slicewise.explaining.answer import Answer
from slicewise.explaining.gangs import explain_member
from slicewise.explaining.placed import explain_placed
from slicewise.explaining.room import Room
from webhook.admission import DeniedError, WebhookSettings, admit


class Surroundings(NamedTuple):
    """What else bears on a wait. Each part is empty where we may not read it."""

    mapped: Mapping[str, Finding]
    """The resources of ours that a DeviceClass maps."""
    budgets: Budgets

    @classmethod
    def unknown(cls) -> "Surroundings":
        return cls({}, Budgets([]))

    @classmethod
    async def read(cls, api: Api, cluster: Cluster) -> "Surroundings":
        mapped, budgets = cls.unknown()
        await read_gangs(api, cluster)
        with suppress(ApiError):
            mapped = await mapped_resources(
                api, cluster.settings.families, scheduler_name=cluster.settings.scheduler_name
            )
        if cluster.settings.preemption or cluster.settings.queues:
            with suppress(ApiError):
                budgets = await Budgets.read(api)
        return cls(mapped, budgets)


def likeness(cluster: Cluster, pod: Pod) -> Hashable:
    """Equal for waiting pods that get the same answer."""
    spec, constraints = pod.spec, constraints_of(pod)
    if not spec.node_name and (gang := cluster.gang_of(pod)) and gang.state is not GangState.RUNNING:
        return gang.key
    if spec.node_name or keys.NOMINATION in pod.metadata.annotations:
        return pod.full_name
    try:
        fitter = cluster.settings.fitter_for(pod)
    except InputError:
        return pod.full_name
    rules = json.encode((spec.node_selector, spec.affinity, spec.tolerations, constraints.spec.scheduling_gates))
    standing = spec.scheduler_name, spec.priority, spec.preemption_policy, read_ticket(pod)
    return fitter.demand, fitter.policy, fitter.account, rules, standing, constraints.last_word


class Explainer:
    def __init__(self, cluster: Cluster, surroundings: Surroundings) -> None:
        self._cluster = cluster
        self._families = cluster.settings.families
        self._surroundings = surroundings

    def existing(self, pod: Pod) -> Answer:
        return self.with_its_place(self.apart_from_its_place(pod), pod)

    def with_its_place(self, answer: Answer, pod: Pod) -> Answer:
        """Pods that get the same answer still have each their own place in the line."""
        words = self._line.words_for(pod) if self._line and answer.state in ("waiting", "fits") else ""
        notes = [f"{words[0].upper()}{words[1:]}."] if words else []
        return structs.replace(answer, pod=pod.full_name, notes=notes + answer.notes)

    @cached_property
    def _line(self) -> QueueLine | None:
        return line_of(self._cluster)

    def _allowed(self, pod: Pod) -> Job | Refusal | None:
        """By the queues, if there are any. Raises InputError."""
        if self._line is None:
            return None
        choices = self._line.arbiter.choices(self._line.job_of(pod))
        return choices if isinstance(choices, Refusal) else choices[-1]

    def apart_from_its_place(self, pod: Pod) -> Answer:
        constraints = constraints_of(pod)
        try:
            if pod.spec.node_name:
                return explain_placed(self._cluster, pod)
            if gang := self._cluster.gang_of(pod):
                if answer := explain_member(self._cluster, gang, pod, self._allowed(pod)):
                    return answer
                if gang.state is not GangState.RUNNING:
                    return _by_the_scheduler_s_word(pod, constraints)
            if gates := constraints.spec.scheduling_gates:
                names = ", ".join(gate.name for gate in gates)
                return Answer(pod.full_name, "gated", f"waits for its scheduling gates to be removed: {names}")
            if nomination := read_nomination(pod):
                return self._nominated(pod, constraints, nomination)
            return self._waiting(pod, constraints)
        except InputError as error:
            return Answer(pod.full_name, "refused", f"cannot be read: {error}")

    def new(self, pod: Pod, constraints: PodConstraints) -> Answer:
        """It completes the pod, as admission would."""
        try:
            admission = admit(pod, self._webhook_settings)
        except (DeniedError, InputError) as error:
            return Answer(pod.full_name, "refused", f"would be refused: {error}")
        if pod.spec.node_name:
            selector = {**(pod.spec.node_selector or {}), "kubernetes.io/hostname": pod.spec.node_name}
            constraints.spec.node_selector = pod.spec.node_selector = selector
        answer = self._fit(pod, constraints, waits="would wait")
        answer.warnings = admission.warnings
        if self._cluster.settings.gangs and membership_of(pod):
            answer.notes.append("It is in a gang, which starts whole or not at all. Racks are not checked here.")
        return answer

    def _waiting(self, pod: Pod, constraints: PodConstraints) -> Answer:
        ours, theirs = self._cluster.settings.scheduler_name, pod.spec.scheduler_name
        if theirs == ours or not self._cluster.settings.fitter_for(pod).demand.claims:
            return self._fit(pod, constraints, waits="waits")
        answer = Answer(pod.full_name, "waiting", f"waits for the scheduler {theirs}, which is not ours.")
        answer.details = list(filter(None, [constraints.last_word]))
        answer.notes.append(f"Its scheduler is {theirs}, not {ours}: it missed the webhook, or names another itself.")
        return answer

    def _nominated(self, pod: Pod, constraints: PodConstraints, nomination: Nomination) -> Answer:
        preempted, cluster = f"has {_done_by(nomination)} on {nomination.node}", self._cluster
        left = [victim for victim in nomination.awaited if victim.uid in cluster.pods or cluster.only_namespace]
        if not left:
            answer = self._fit(pod, constraints, waits="waits")
            answer.notes.insert(0, f"It {preempted}, and its victims have gone.")
            return answer
        names = [victim.full_name for victim in left]
        answer = Answer(pod.full_name, "preempting", f"{preempted}, and waits for {', '.join(names)} to stop.")
        answer.node, answer.in_the_way = nomination.node, names
        victims = (cluster.pods[victim.uid] for victim in left if victim.uid in cluster.pods)
        if budget := self._surroundings.budgets.first_exceeded(_staying(victims)):
            answer.notes.append(f"Disruption budget {budget} forbids their eviction for now.")
        return answer

    def _fit(self, pod: Pod, constraints: PodConstraints, *, waits: str) -> Answer:
        """Raises InputError."""
        if self._cluster.only_namespace:
            return _by_the_scheduler_s_word(pod, constraints)
        if missing := self._missing_claim(pod):
            return Answer(pod.full_name, "waiting", f"{waits} for {missing}, which does not exist.")
        if stopped := why_stopped(pod, self._families, self._surroundings.mapped):
            return Answer(
                pod.full_name, "waiting", f"{waits}: {stopped.problem}.", notes=[f"The cure: {stopped.cure}."]
            )
        allowed = self._allowed(pod)
        if isinstance(allowed, Refusal):
            notes = ["`slicewise queue` shows what the queue holds."]
            return Answer(pod.full_name, "waiting", f"{waits}:", details=[str(allowed)], notes=notes)
        bars = allowed.members[0].fitter.bars if allowed else None
        fits_on, causes, change = explain_waiting(self._cluster, pod, constraints, bars)
        if fits_on:
            return _fitting(pod, constraints, fits_on)
        summary = f"{waits}:" if causes else f"{waits}: the cluster has no nodes."
        answer = Answer(pod.full_name, "waiting", summary, details=causes, change=change)
        self._add_notes(answer, pod)
        return answer

    def _missing_claim(self, pod: Pod) -> str:
        claims = self._cluster.settings.claims
        uses = claims.state.shelf.uses_of(pod) if claims else ()
        for entry, use in zip(pod.spec.resource_claims or (), uses, strict=False):
            if use.devices is None and entry.resource_claim_name:
                return f"ResourceClaim {entry.resource_claim_name}"
            if use.devices is None:
                return f"ResourceClaimTemplate {entry.resource_claim_template_name}"
        return ""

    def _add_notes(self, answer: Answer, pod: Pod) -> None:
        cluster, notes = self._cluster, answer.notes
        fitter = cluster.settings.fitter_for(pod)
        if hint := hint_for(fitter, cluster.ledger.kinds, cluster.ledger.nodes):
            notes.append(f"Note: {hint}")
        room = Room(cluster, pod, fitter, self._surroundings.budgets)
        holders, sentence = room.holders()
        answer.in_the_way = [holder.pod for holder in holders]
        notes += filter(None, [sentence, room.preemption()])
        if self._asks_another_plugin_for_slices(pod):
            notes.append(
                "It waits for another plugin's slices. Admission chooses whose a pod gets, so a new pod may get ours."
            )
        if cluster.quota_problem:
            notes.append("Quotas were not checked, because they cannot be listed.")
        if cluster.queue_source.unreadable:
            notes.append("Queues were not checked, because their ConfigMap cannot be read.")
        if not answer.change:
            notes.append("No single change to it would fit now.")

    def _asks_another_plugin_for_slices(self, pod: Pod) -> bool:
        return any(
            uncounted_profiles(container, family.names)
            for container, _ in pod.containers()
            for family in self._families.values()
        )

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
            privileged_namespaces=self._cluster.privileged_namespaces,
            is_for_another_plugin=other_plugins.should_serve,
            gangs=self._cluster.settings.gangs,
            queue_verdict=self._queue_verdict,
        )

    def _queue_verdict(self, pod: Pod) -> Verdict:
        if self._line is None:
            return Verdict()
        return judge_at_creation(self._line.arbiter.bid_of(self._line.job_of(pod)), self._cluster.ledger.queues)


def _done_by(nomination: Nomination) -> str:
    return {RECLAIMING: "reclaimed room", EVICTING_IDLE: "evicted idle pods"}.get(nomination.reason, "preempted")


def _staying(pods: Iterable[Pod]) -> list[Pod]:
    return [pod for pod in pods if not pod.metadata.deletion_timestamp]


def _fitting(pod: Pod, constraints: PodConstraints, node_name: str) -> Answer:
    answer = Answer(pod.full_name, "fits", f"fits now on {node_name}.", node=node_name)
    if last_word := constraints.last_word:
        answer.notes.append(f"kube-scheduler, which also checks volumes, ports and other pods, last said: {last_word}")
    elif pod.metadata.uid:
        answer.notes.append("If it still waits in a few seconds, run `slicewise doctor`.")
    return answer


def _by_the_scheduler_s_word(pod: Pod, constraints: PodConstraints) -> Answer:
    """For somebody who may not read the nodes. The scheduler has left its reasons on the pod."""
    reasons = constraints.last_word.partition(" no new claims to deallocate")[0].partition(" preemption:")[0]
    if not reasons:
        return Answer(pod.full_name, "waiting", "waits, and the scheduler has not looked at it yet.")
    note = f"That is as of the scheduler's last try. To see who holds the room and what would fit, {VIEWER_CURE}."
    return Answer(pod.full_name, "waiting", "waits:", details=[reasons], notes=[note])
