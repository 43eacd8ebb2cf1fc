"""kube-scheduler's draft of an allocation: what it tells us, and the patch that puts our cards in its place."""

import uuid
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import msgspec

from placement.claims.catalog import Listed
from placement.claims.demands import ClaimDemands, Options
from placement.claims.rule import Drafted
from placement.claims.state import ClaimState, Holding
from protocol.dra.booking import Granted, booking_config, is_booking
from protocol.dra.names import DRIVER, Attribute, DeviceType, qualified
from protocol.dra.objects import (
    Allocation,
    Alternative,
    AttributeValue,
    DeviceRequest,
    ResourceClaim,
    Result,
    applies_to,
)
from protocol.dra.shares import CORES, MEMORY
from protocol.dra.shelf import Use
from protocol.dra.wants import Want, is_our_class, read_want
from protocol.errors import InputError, quoted

_Json = dict[str, Any]

_DEVICES = "/status/allocation/devices"
_PARTITION = AttributeValue(string=DeviceType.PARTITION)


class Draft:
    """`claim` is as we know it ourselves. Only the allocation is the caller's."""

    def __init__(self, claim: ResourceClaim, allocation: Allocation, state: ClaimState) -> None:
        self.claim = claim
        self._allocation = allocation
        self._state = state
        self.results = [each for each in allocation.our_results() if not claim.has_admin_access(each.request)]
        """Those that we replace."""

    @property
    def node_name(self) -> str:
        """Raises InputError."""
        pools = {result.pool for result in self.results}
        if len(pools) != 1:
            raise InputError("the allocation has cards of several nodes; take them all from one pool")
        return pools.pop()

    def options(self, use: Use, demands: ClaimDemands) -> Options:
        """What may stand in for the drafted devices. Raises InputError."""
        by_request: dict[str, list[Result]] = {}
        for result in self.results:
            by_request.setdefault(result.request.partition("/")[0], []).append(result)
        options: Options = []
        for request in self.claim.spec.devices.requests or ():
            if results := by_request.pop(request.name, None):
                devices = [
                    each for result in results if (each := self._state.catalog.named(result.pool, result.device))
                ]
                choices = []
                for want in self._wants(request, results[0].request, devices):
                    drafted = Drafted(devices, self._tied_to_others(want.name))
                    choices.append(demands.claim_for(use, want, is_first=not options, drafted=drafted))
                options.append(choices)
        if by_request:
            raise InputError(f"the allocation names the request {quoted(min(by_request))}, which the claim lacks")
        return options

    def device_names(self, granted: Sequence[Granted]) -> tuple[str, ...]:
        """Where each claim needs a device of its own, a slot of the card that no other claim names."""
        node_name = self.node_name
        taken = set(self._state.names_taken_on(node_name))
        names = []
        for each in granted:
            listed = self._listed(each)
            names.append(next((name for name in listed.names if name not in taken), listed.names[0]))
            taken.add(names[-1])
        return tuple(names)

    def replacement(self, raw_claim: msgspec.Raw, holding: Holding | None) -> list[_Json]:
        """A JSON patch. It keeps other drivers' results, and of the config all but what claims to be a booking."""
        raw = msgspec.json.decode(raw_claim)["status"]["allocation"]["devices"]
        drafted = zip(self._allocation.devices.results or (), raw.get("results") or (), strict=True)
        results = [whole for result, whole in drafted if result not in self.results]
        configured = zip(self._allocation.devices.config or (), raw.get("config") or (), strict=True)
        configs = [whole for config, whole in configured if not is_booking(config)]
        if holding:
            results += self._results_of(holding)
            configs.append(booking_config(self.claim.metadata.uid, holding.granted))
        # kube-scheduler's own patches sort the keys, and would else seem to change what is immutable.
        in_order = msgspec.Raw(msgspec.json.encode(configs, order="sorted"))
        return [
            {"op": "add", "path": f"{_DEVICES}/results", "value": results},
            {"op": "add", "path": f"{_DEVICES}/config", "value": in_order},
        ]

    def _wants(self, request: DeviceRequest, drafted_name: str, devices: Sequence[Listed]) -> Iterator[Want]:
        """All its alternatives if they are ours, and else the one that was drafted."""
        classes, spec = self._state.shelf.classes.items, self.claim.spec.devices
        alternatives = dict(request.alternatives())
        if drafted_name not in alternatives:
            raise InputError(f"the allocation names the request {quoted(drafted_name)}, which the claim lacks")
        is_all_ours = all(is_our_class(classes.get(each.device_class_name)) for each in alternatives.values())
        for name, alternative in alternatives.items():
            if name == drafted_name or (is_all_ours and not self._tied_to_others(name)):
                want = read_want(name, alternative, spec, classes)
                if name == drafted_name and devices:  # The device shows what the selectors mean.
                    want = want._replace(is_partition=devices[0].attribute(qualified(Attribute.TYPE)) == _PARTITION)
                yield want

    def _tied_to_others(self, request_name: str) -> list[str]:
        kept = [each.request for each in self._allocation.devices.results or () if each not in self.results]
        constraints = (
            each for each in self.claim.spec.devices.constraints or () if applies_to(each.requests, request_name)
        )
        return [each.attribute for each in constraints if any(applies_to(each.requests, name) for name in kept)]

    def _results_of(self, holding: Holding) -> Iterator[_Json]:
        requests = self.claim.spec.devices.requests or ()
        alternatives: dict[str, Alternative] = {name: each for one in requests for name, each in one.alternatives()}
        for position, (granted, name) in enumerate(zip(holding.granted, holding.device_names, strict=True)):
            result: _Json = {"request": granted.request, "driver": DRIVER, "pool": holding.node, "device": name}
            if tolerations := alternatives[granted.request].tolerations:
                result["tolerations"] = tolerations
            listed = self._listed(granted)
            if listed.is_shared:
                result["shareID"] = str(uuid.uuid5(uuid.NAMESPACE_OID, f"{self.claim.metadata.uid}/{position}"))
                result["consumedCapacity"] = _consumed(granted, [name for name, _ in listed.capacity])
            yield result

    def _listed(self, granted: Granted) -> Listed:
        """Raises InputError."""
        listed = self._state.catalog.find(self.node_name, granted.grant)
        if listed is None:
            raise InputError(f"node {self.node_name} no longer publishes {granted.uuid}")
        return listed


def _consumed(granted: Granted, capacities: Collection[str]) -> dict[str, str]:
    amounts = {MEMORY: f"{granted.memory_mib}Mi", CORES: str(granted.cores)}
    return {name.removeprefix(f"{DRIVER}/"): amounts.get(name.partition("/")[2], "0") for name in capacities}
