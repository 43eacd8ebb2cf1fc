"""Who is on this node's devices, and what they use. The driver does the measuring and the enforcing."""

import asyncio
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from deviceplugin.node.usage.samples import Sample, take_samples
from deviceplugin.node.view import NodeView
from protocol.devices import Device
from vendors.common.driver import CONTAINER_ID, DeviceUse, Driver, Occupancy, ShareUse, Tenant

_Users = Mapping[str, Sequence[Tenant]]
"""By the UID of a DRA claim."""


class Measurements(NamedTuple):
    devices: Sequence[tuple[Device, DeviceUse]] = ()
    shares: Sequence[ShareUse] = ()


class Monitor:
    def __init__(self, view: NodeView, driver: Driver, proc: Path = Path("/proc")) -> None:
        self.latest = Measurements()
        self.samples: dict[str, Sample] = {}
        self._view = view
        self._driver = driver
        self._proc = proc

    async def run_round(self, devices: Sequence[Device]) -> None:
        """After each poll. While the API server is away, it goes by the pods that it last saw."""
        occupancy = self._view.occupancy(self._driver.names)
        self.latest = await asyncio.to_thread(self._measure, devices, occupancy, self._view.users_by_claim())

    def _measure(self, devices: Sequence[Device], occupancy: Occupancy, users: _Users) -> Measurements:
        """A claim is held to its budget as one. What it does is the work of all its pods, and shown under the first."""
        uses = self._driver.uses()
        tenants = self._with_pids(occupancy.tenants, uses.values(), users)
        shares = self._driver.supervise(occupancy._replace(tenants=tenants))
        containers = [user for tenant in tenants for user in _containers_of(tenant, users)]
        of_each = [share._replace(tenant=user) for share in shares for user in _containers_of(share.tenant, users)]
        self.samples = take_samples(containers, devices, uses, self._driver.processes(), of_each)
        measured = [(device, uses[device.id]) for device in devices if device.id in uses]
        shown = [share._replace(tenant=_containers_of(share.tenant, users)[0]) for share in shares]
        return Measurements(measured, shown)

    def _with_pids(self, tenants: Sequence[Tenant], uses: Iterable[DeviceUse], users: _Users) -> list[Tenant]:
        pids: set[int] = set()
        for running in self._driver.processes().values():
            pids.update(process.pid for process in running if process.pid)
        for use in uses:
            pids.update(use.busy_percent_by_pid)
        runtime_ids = [[each.runtime_id for each in _containers_of(tenant, users)] for tenant in tenants]
        owned = pids_by_container(pids, {each for ids in runtime_ids for each in ids}, self._proc)
        return [
            tenant._replace(pids=frozenset(pid for each in ids for pid in owned.get(each, ())))
            for tenant, ids in zip(tenants, runtime_ids, strict=True)
        ]


def _containers_of(tenant: Tenant, users: _Users) -> list[Tenant]:
    """Itself, unless it is a claim that containers name."""
    return [user._replace(pids=tenant.pids) for user in users.get(tenant.pod.metadata.uid, ())] or [tenant]


def pids_by_container(pids: Iterable[int], container_ids: Collection[str], proc: Path) -> dict[str, list[int]]:
    """The outermost id in a process's cgroup counts, since a container may name the cgroups inside its own."""
    owned: dict[str, list[int]] = {}
    for pid in pids:
        try:
            found = CONTAINER_ID.findall((proc / f"{pid}/cgroup").read_text(errors="replace"))
        except OSError:
            continue
        known = [container_id for container_id in found if container_id in container_ids]
        if known:
            owned.setdefault(known[0], []).append(pid)
    return owned
