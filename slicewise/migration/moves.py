"""The steps of a move, and of the way back. Each looks at the node first, so either can follow any interruption."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from msgspec import structs

from protocol import keys
from protocol.codecs.migration import MIGRATION, Migration, encode_migration
from protocol.errors import InputError
from protocol.family import Names
from protocol.objects import Pod
from slicewise.cluster.plugin_pods import is_our_plugin
from slicewise.cluster.pods import is_ready
from slicewise.diagnosis.nodes.health import check_counts
from slicewise.maintenance.traces import our_annotations
from slicewise.migration.daemon_sets import DaemonSet, daemon_set_of
from slicewise.migration.labels import spelled, switching_off
from slicewise.migration.live_node import LiveNode
from slicewise.migration.tenants import check_adoptable, check_nvidia_s_plugin_would_know, holders, is_booked, named


class Step(NamedTuple):
    text: str
    take: Callable[[], Awaitable[None]]
    """Raises InputError and ApiError."""


class Move:
    def __init__(self, live: LiveNode, migration: Migration, ours: DaemonSet, names: Names) -> None:
        self._live = live
        self._names = names
        has_cordoned = migration.has_cordoned or not live.node.spec.unschedulable
        self._migration = structs.replace(migration, has_cordoned=has_cordoned)
        self._ours_on = ours.node_selector
        self._ours_off = migration.labels_before
        self._theirs_on = dict([migration.their_label])
        self._theirs_off = switching_off(migration.their_label[0])
        self._theirs = f"{migration.plugin}'s plugin ({migration.daemon_set})"

    def to_ours(self) -> list[Step]:
        """Raises InputError."""
        self._check_pods_can_come()
        pods = holders(self._live.cluster, self._names)
        booked = f", and has booked {named(pods)}" if pods else ""
        return [
            self._cordon(self._check_pods_can_come),
            Step(f"label it {spelled(self._theirs_off)}, and wait until {self._theirs} has stopped", self._stop_theirs),
            Step(f"label it {spelled(self._ours_on)}, and wait until ours serves{booked}", self._start_ours),
            self._uncordon(keeps_record=True),
        ]

    def back(self) -> list[Step]:
        """Raises InputError."""
        self._check_pods_can_go_back()
        return [
            self._cordon(self._check_pods_can_go_back),
            Step(f"label it {spelled(self._ours_off)}, and wait until our plugin has stopped", self._stop_ours),
            Step(f"label it {spelled(self._theirs_on)}, and wait until {self._theirs} serves", self._start_theirs),
            self._uncordon(keeps_record=False),
        ]

    # Both ways

    def _cordon(self, check_pods: Callable[[], None]) -> Step:
        return Step("cordon the node, and wait for pods that are on their way", partial(self._close, check_pods))

    async def _close(self, check_pods: Callable[[], None]) -> None:
        await self._live.change(annotations={MIGRATION: encode_migration(self._migration)}, unschedulable=True)
        await self._live.wait_for_arrivals()
        try:
            check_pods()
        except InputError as error:
            raise InputError(f"{error}. It has only just come. The node stays cordoned; then run this again") from None

    def _uncordon(self, *, keeps_record: bool) -> Step:
        has_cordoned = self._migration.has_cordoned
        record = encode_migration(structs.replace(self._migration, has_cordoned=False)) if keeps_record else None
        take = partial(
            self._live.change, annotations={MIGRATION: record}, unschedulable=False if has_cordoned else None
        )
        return Step("uncordon the node" if has_cordoned else "leave the node cordoned, as it was", take)

    def _is_theirs(self, pod: Pod) -> bool:
        return daemon_set_of(pod) == self._migration.daemon_set

    # To ours

    def _check_pods_can_come(self) -> None:
        if self._migration.plugin == "NVIDIA" and not self._live.has(self._ours_on):
            check_adoptable(self._live.cluster, self._live.node, self._names)

    async def _stop_theirs(self) -> None:
        await self._live.change(labels=self._theirs_off)
        await self._live.wait_until_gone(self._is_theirs)

    async def _start_ours(self) -> None:
        if not self._live.has(self._ours_on):
            # Only our agent writes this annotation, so a new one shows that it is up.
            await self._live.change(labels=self._ours_on, annotations={keys.DEVICE_TREE: None})
        await self._live.wait_until(self._why_ours_does_not_serve)

    def _why_ours_does_not_serve(self) -> str:
        live = self._live
        state = live.cluster.ledger.nodes.get(live.name)
        if not any(is_our_plugin(pod) and is_ready(pod) for pod in live.pods):
            return "our plugin's pod is not ready"
        if not state or not state.inventory.has_agent or keys.DEVICE_TREE not in live.node.metadata.annotations:
            return "our plugin has registered no cards"
        if unbooked := [pod for pod in holders(live.cluster, self._names) if not is_booked(pod)]:
            return f"our plugin has not learnt the cards of {named(unbooked)}"
        if refusal := state.closed_to(self._names.family):
            return f"the node takes no pods: {refusal}"
        if finding := next(check_counts(live.cluster), None):
            return finding.problem
        return "" if live.allocatable(self._names.count_resource) else "the kubelet counts no healthy card"

    # Back

    def _check_pods_can_go_back(self) -> None:
        if self._migration.plugin == "NVIDIA":
            check_nvidia_s_plugin_would_know(self._live.cluster, self._names)

    async def _stop_ours(self) -> None:
        await self._live.change(labels=self._ours_off)
        await self._live.wait_until_gone(is_our_plugin)

    async def _start_theirs(self) -> None:
        live = self._live
        if not live.has(self._theirs_on):
            # Else our slots would be taken for cards of theirs.
            await live.wait_until(lambda: "the kubelet still counts our devices" if self._has_devices() else "")
            traces = our_annotations(live.cluster, live.node) - {MIGRATION}
            traces |= {self._names.handshake}  # An agent that found no card has written only this.
            await live.change(labels=self._theirs_on, annotations=dict.fromkeys(traces))
        await live.wait_until(self._why_theirs_does_not_serve)

    def _has_devices(self) -> bool:
        return self._live.allocatable(self._names.count_resource) > 0

    def _why_theirs_does_not_serve(self) -> str:
        live = self._live
        if not any(self._is_theirs(pod) and is_ready(pod) for pod in live.pods):
            return f"{self._theirs} has no ready pod there"
        if self._migration.plugin == "HAMi" and self._names.register not in live.node.metadata.annotations:
            return f"{self._theirs} has registered no cards"
        has_slices = any(live.allocatable(each) for each in live.node.status.allocatable if self._is_slice(each))
        return "" if self._has_devices() or has_slices else "the kubelet counts no healthy card"

    def _is_slice(self, resource: str) -> bool:
        return resource.startswith((*self._names.profile_prefixes, f"{self._names.count_resource}."))
