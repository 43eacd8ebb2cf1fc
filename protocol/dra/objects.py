"""The fields of resource.k8s.io/v1 that we read."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from protocol.dra.names import DRIVER
from protocol.objects import Object, Record, Taint
from protocol.quantity import Quantity

ClaimKey = tuple[str, str]
"""A namespace and a name."""


class _Cel(Record):
    expression: str = ""


class DeviceSelector(Record):
    cel: _Cel = field(default_factory=_Cel)


class CapacityRequests(Record):
    requests: dict[str, Quantity] = field(default_factory=dict)


class Alternative(Record):
    """A request's `exactly`, which has no name, or one of its `firstAvailable`."""

    name: str = ""
    device_class_name: str = ""
    selectors: list[DeviceSelector] | None = None
    allocation_mode: str = ""
    count: int = 1
    admin_access: bool | None = None
    tolerations: list[dict[str, Any]] | None = None
    capacity: CapacityRequests | None = None
    derived_attributes: list[Any] | None = None


class DeviceRequest(Record):
    name: str = ""
    exactly: Alternative | None = None
    first_available: list[Alternative] | None = None

    def alternatives(self) -> Iterator[tuple[str, Alternative]]:
        """Each under the name that results and config have for it."""
        if self.exactly:
            yield self.name, self.exactly
        for alternative in self.first_available or ():
            yield f"{self.name}/{alternative.name}", alternative


class Constraint(Record):
    requests: list[str] | None = None
    match_attribute: str = ""
    distinct_attribute: str = ""

    @property
    def attribute(self) -> str:
        return self.match_attribute or self.distinct_attribute

    def __str__(self) -> str:
        return f"{'matchAttribute' if self.match_attribute else 'distinctAttribute'} {self.attribute}"


class Opaque(Record):
    driver: str = ""
    parameters: Any = None

    @property
    def kind(self) -> object:
        return self.parameters.get("kind") if isinstance(self.parameters, dict) else None


class Config(Record):
    source: str = ""
    requests: list[str] | None = None
    opaque: Opaque = field(default_factory=Opaque)


class DeviceClaim(Record):
    requests: list[DeviceRequest] | None = None
    constraints: list[Constraint] | None = None
    config: list[Config] | None = None


class ClaimSpec(Record):
    devices: DeviceClaim = field(default_factory=DeviceClaim)


class Result(Record):
    request: str = ""
    driver: str = ""
    pool: str = ""
    device: str = ""
    admin_access: bool | None = None
    share_id: str | None = field(default=None, name="shareID")


class AllocatedDevices(Record):
    results: list[Result] | None = None
    config: list[Config] | None = None


class Allocation(Record):
    devices: AllocatedDevices = field(default_factory=AllocatedDevices)

    def our_results(self) -> list[Result]:
        return [result for result in self.devices.results or () if result.driver == DRIVER]


class Consumer(Record):
    resource: str = ""
    name: str = ""
    uid: str = ""


class ClaimStatus(Record):
    allocation: Allocation | None = None
    reserved_for: list[Consumer] | None = None


class _ClaimMetadata(Record):
    """Without the annotations and labels, of which a cluster's claims have many that we never read."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    finalizers: tuple[str, ...] = ()


class ResourceClaim(Object):
    metadata: _ClaimMetadata = field(default_factory=_ClaimMetadata)  # type: ignore[assignment]
    spec: ClaimSpec = field(default_factory=ClaimSpec)
    status: ClaimStatus = field(default_factory=ClaimStatus)

    @property
    def key(self) -> ClaimKey:
        return self.metadata.namespace, self.metadata.name

    @property
    def full_name(self) -> str:
        return "/".join(self.key)

    def has_admin_access(self, request_name: str) -> bool:
        """By its spec, where the API server has checked the right to it."""
        requests = self.spec.devices.requests or ()
        return any(each.name == request_name and each.exactly and each.exactly.admin_access for each in requests)


class _TemplateSpec(Record):
    spec: ClaimSpec = field(default_factory=ClaimSpec)


class ClaimTemplate(Object):
    spec: _TemplateSpec = field(default_factory=_TemplateSpec)


class _ClassSpec(Record):
    selectors: list[DeviceSelector] | None = None
    config: list[Config] | None = None
    extended_resource_name: str | None = None


class DeviceClass(Object):
    spec: _ClassSpec = field(default_factory=_ClassSpec)


class AttributeValue(Struct, frozen=True, gc=False):
    number: int | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class Capacity(Record):
    value: Quantity = "0"


class SliceDevice(Record):
    name: str = ""
    attributes: dict[str, AttributeValue] = field(default_factory=dict)
    capacity: dict[str, Capacity] = field(default_factory=dict)
    allow_multiple_allocations: bool | None = None
    taints: list[Taint] | None = None


class Pool(Record):
    name: str = ""
    generation: int = 0
    resource_slice_count: int = 0


class SliceSpec(Record):
    driver: str = ""
    pool: Pool = field(default_factory=Pool)
    devices: list[SliceDevice] | None = None


class ResourceSlice(Object):
    spec: SliceSpec = field(default_factory=SliceSpec)


class _TaintSelector(Record):
    driver: str | None = None
    pool: str | None = None
    device: str | None = None


class _TaintRuleSpec(Record):
    device_selector: _TaintSelector | None = None
    taint: Taint = field(default_factory=Taint)


class TaintRule(Object):
    spec: _TaintRuleSpec = field(default_factory=_TaintRuleSpec)

    def covers(self, pool: str, device_name: str) -> bool:
        """Without a selector, a rule covers no device."""
        chosen = self.spec.device_selector
        if chosen is None:
            return False
        return chosen.driver in (None, DRIVER) and chosen.pool in (None, pool) and chosen.device in (None, device_name)


def applies_to(named: list[str] | None, request_name: str) -> bool:
    """For the `requests` of a constraint or a config. None stands for all, and a request for its alternatives."""
    return not named or request_name in named or request_name.partition("/")[0] in named
