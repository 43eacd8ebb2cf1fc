"""The node's half of a device family. `poll` and `supervise` may block, so the agent calls them from a thread."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple, Protocol

from protocol.codecs.agent_status import FamilyStatus
from protocol.codecs.partitions import Partition
from protocol.devices import Device, Grant
from protocol.family import Names
from protocol.objects import Pod
from protocol.topology import Topology
from vendors.common.runtime import Runtime

if TYPE_CHECKING:  # It takes a tenant.
    from vendors.common.claims import ClaimDriver

CONTAINER_ID = re.compile(r"[0-9a-f]{64}")
"""A tenant's `runtime_id`, as it stands in the names of cgroups."""

OCCUPANCY_LAG_S = 10.0
"""How long a pod that has just been served may be missing from an `Occupancy`."""


class DriverError(Exception):
    """The hardware cannot be reached. The message names the cause and the cure."""


class OccupiedError(DriverError):
    """Another instance is in the way, and may yet go."""


class Mount(NamedTuple):
    container_path: str
    host_path: str
    read_only: bool = True


class DeviceNode(NamedTuple):
    container_path: str
    host_path: str


@dataclass
class Handover:
    """What a container is given."""

    env: dict[str, str] = field(default_factory=dict)
    mounts: list[Mount] = field(default_factory=list)
    device_nodes: list[DeviceNode] = field(default_factory=list)
    annotations: dict[str, str] = field(default_factory=dict)
    cdi_devices: list[str] = field(default_factory=list)
    pod_annotations: dict[str, str] = field(default_factory=dict)
    """Written once the pod's last container has been served, like `node_annotations`, where None removes a key."""
    node_annotations: dict[str, str | None] = field(default_factory=dict)


class Process(NamedTuple):
    pid: int | None
    """In the host's namespace. None stands for one that is known to be in no pod."""
    memory_mib: int


class Tenant(NamedTuple):
    """A container that was given devices."""

    pod: Pod
    container: str
    grants: Sequence[Grant]
    pids: frozenset[int] = frozenset()
    """Of its processes on any device, in the host's namespace."""
    partitions: Sequence[Partition] = ()
    """One for each grant, or none."""

    def __str__(self) -> str:
        return f"container {self.container} of pod {self.pod.full_name}"

    @property
    def key(self) -> str:
        return f"{self.pod.metadata.uid}_{self.container}"

    @property
    def runtime_id(self) -> str:
        """The container runtime's name for it, while it runs."""
        statuses = *self.pod.status.init_container_statuses, *self.pod.status.container_statuses
        for status in statuses:
            if status.name == self.container and status.state.running:
                return status.container_id.rpartition("/")[2]
        return ""

    def variable(self, name: str) -> str:
        """As the pod's spec gives it literally."""
        for container, _ in self.pod.containers():
            if container.name == self.container:
                values = {variable.name: variable.value for variable in container.env}  # The last one wins.
                return values.get(name, "")
        return ""


class Occupancy(NamedTuple):
    tenants: Sequence[Tenant]
    live_pods: frozenset[str] | None
    """The UIDs of all the node's unfinished pods. None while we are not sure of them."""


@dataclass(frozen=True)
class DeviceUse:
    """None is what the device does not report."""

    device_type: str = ""
    memory_bytes: int | None = None
    busy_percent: int | None = None
    memory_busy_percent: int | None = None
    busy_percent_by_pid: Mapping[int, int] = field(default_factory=dict)


class ShareUse(NamedTuple):
    """What a tenant uses of the device at `position` in its grants."""

    tenant: Tenant
    position: int
    limit_bytes: int
    limit_cores: int
    used_bytes: int
    context_bytes: int
    """Part of `used_bytes`."""
    uncounted_bytes: int
    """What the device reports beyond those."""
    busy_percent: int
    idle_s: float | None
    is_limited: bool
    refusals: int
    delays: int
    is_paused: bool = False


class Partitioner(Protocol):
    """Makes hardware instances. What asks the hardware raises DriverError."""

    @property
    def is_wanted(self) -> bool:
        """Whether the operator has put any device in such a mode."""

    @property
    def devices(self) -> frozenset[str]:
        """Those that can have instances now."""

    def plan(self, tenant: Tenant) -> Sequence[Partition]:
        """The instances for a tenant whose assignment names none."""

    def fixed(self, device_id: str) -> Partition | None:
        """For a device that is itself an instance, made by the operator."""

    def existing(self, device_id: str) -> Sequence[Partition]:
        """One that is only half made has no UUID."""

    def create(self, wanted: Partition) -> Partition:
        """Undoes what it did if it fails."""

    def destroy(self, instance: Partition) -> None: ...


class Driver(ABC):
    names: Names
    sockets: Mapping[str, str]
    """The name of the socket for each resource that it serves. It may be empty until a poll has succeeded."""
    partitioner: Partitioner | None = None
    has_real_tokens = False
    """Whether the kubelet's ids stand for their devices, so that an unknown one is an error."""
    chooses_tokens = False
    """Whether it has `choose_tokens`."""
    adopts = False
    """Whether it has `adopted_grants`."""
    needs_runtime = False
    """Whether its first poll should wait for `set_runtime` to know the node's."""

    @abstractmethod
    def poll(self) -> Sequence[Device]:
        """The devices and their health now, opening the driver if need be. Raises DriverError.

        Lists failed devices too: leaving one out would hide the pods that are still on it.
        """

    @abstractmethod
    def topology(self) -> Topology:
        """As of the last poll."""

    @abstractmethod
    def hand_over(self, tenant: Tenant) -> Handover:
        """Raises DriverError."""

    def tokens(self, resource: str, device: Device) -> Sequence[str]:
        """The ids under which the kubelet knows the device."""
        count = device.kind.parts if resource == self.names.fraction_resource else device.kind.capacity.slots
        return [f"{device.id}-{number}" for number in range(count)]

    def unassigned_grants(self, pod: Pod, tokens: Sequence[str]) -> Sequence[Grant]:
        """For a container that our scheduler did not place; nothing to refuse it. Raises DriverError."""
        return ()

    def adopted_grants(self, tokens: Sequence[str]) -> Sequence[Grant]:
        """For the ids that the vendor's own plugin gave a container: its devices, whole. Nothing if any is unknown."""
        return ()

    def choose_tokens(self, available: Sequence[str], included: Sequence[str], size: int) -> Sequence[str]:
        """The ids that it prefers for such a container. Raises DriverError."""
        raise DriverError("it has no preference among its devices")

    def resize(self, tenant: Tenant) -> None:
        """Holds a running container to these grants from now on. Raises DriverError."""
        raise DriverError("its limits are fixed when it starts; create the pod again")

    def for_claims(self) -> "ClaimDriver | None":
        """None if DRA claims cannot have its devices."""
        return None

    def set_runtime(self, runtime: Runtime) -> None:
        """Before each poll."""
        return

    def status(self) -> FamilyStatus:
        """As of the last poll."""
        return FamilyStatus()

    def devices_to_clear(self) -> Collection[str]:
        """Those on which the operator lets us destroy idle instances that others made."""
        return ()

    def take_notes(self) -> Mapping[str, str | None]:
        """Node annotations to write once, since the last call. None removes a key."""
        return {}

    def processes(self) -> Mapping[str, Sequence[Process]]:
        """By device, as of the last poll."""
        return {}

    def uses(self) -> Mapping[str, DeviceUse]:
        """By device, as of the last poll."""
        return {}

    def supervise(self, occupancy: Occupancy) -> Sequence[ShareUse]:
        """After each poll: measures the tenants, keeps them to their shares, and clears up after those gone."""
        return ()

    def close(self) -> None:
        """Lets go of the hardware."""
        return
