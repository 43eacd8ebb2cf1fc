"""Booking the pods that a vendor's own plugin served before we came. They keep their devices, and never notice."""

import asyncio
import logging
from collections.abc import Mapping, Sequence

from deviceplugin.node.timings import Timings
from deviceplugin.node.view import NodeView, Snapshot
from kube.api import Api, ApiError
from protocol import keys
from protocol.codecs.assignment import encode_for_pod
from protocol.codecs.lock import Owner
from protocol.devices import Grant
from protocol.objects import Pod, Role
from protocol.resources import device_count
from vendors.common.driver import Driver

log = logging.getLogger(__name__)

_FORMAT_VERSION = "1"


class Adoption:
    def __init__(self, api: Api, view: NodeView, driver: Driver, timings: Timings) -> None:
        self._api = api
        self._view = view
        self._driver = driver
        self._timings = timings
        self._names = driver.names

    async def run(self) -> None:
        """For the pods that `adopt_all` has missed, as when the kubelet did not answer."""
        while True:
            await asyncio.sleep(self._timings.adoption_round_s)
            if self._unbooked(list(self._view.live_pods.values())):
                try:
                    await self.adopt_all()
                except ApiError as error:
                    log.warning("cannot book the pods of another plugin, and will keep trying: %s", error)

    async def adopt_all(self) -> set[str]:
        """Returns the UIDs of those that it has booked. Raises ApiError."""
        snapshot = await self._view.snapshot()
        adopted = set()
        for pod in self._unbooked(snapshot.pods):
            grants = self._grants_of(pod, snapshot)
            if grants and await self._book(pod, grants):
                adopted.add(pod.metadata.uid)
        return adopted

    def _unbooked(self, pods: Sequence[Pod]) -> list[Pod]:
        resource = self._names.count_resource
        return [
            pod
            for pod in pods
            if pod.metadata.annotations.get(keys.ASSIGNED_NODE) != self._view.name
            and any(device_count(container, resource) for container, _ in pod.containers())
        ]

    def _grants_of(self, pod: Pod, snapshot: Snapshot) -> dict[str, Sequence[Grant]]:
        """By container. Empty unless every device of the pod is known.

        The kubelet does not list a plain init container's devices, but gives them to the later containers first.
        """
        resource = self._names.count_resource
        asking = [
            (each.name, role, count) for each, role in pod.containers() if (count := device_count(each, resource))
        ]
        grants: dict[str, Sequence[Grant]] = {}
        of_apps: list[Grant] = []
        for name, role, _ in asking:
            if role is not Role.INIT:
                grants[name] = self._driver.adopted_grants(snapshot.tokens.get((Owner.of(pod), name, resource), ()))
                if not grants[name]:
                    return {}
            if role is Role.APP:
                of_apps += grants[name]
        for name, role, count in asking:
            if role is Role.INIT:
                if count > len(of_apps):
                    return {}
                grants[name] = of_apps[:count]
        return grants

    async def _book(self, pod: Pod, grants: Mapping[str, Sequence[Grant]]) -> bool:
        names = self._names
        annotations = {
            names.allocated: encode_for_pod(pod, grants, family=names.family),
            names.to_allocate: encode_for_pod(pod, {}, family=names.family),
            keys.ASSIGNED_NODE: self._view.name,
            keys.BIND_PHASE: keys.BindPhase.SUCCESS,
            keys.ADOPTED: _FORMAT_VERSION,
        }
        try:
            await self._api.annotate_pod(pod, annotations)
        except ApiError as error:
            if not error.is_final:
                raise
            log.warning("cannot book pod %s: %s", pod.full_name, error)
            return False
        log.info("adopted pod %s, which another plugin has served", pod.full_name)
        return True
