"""Enflame's DRS: a container gets one slice of one card, by its size or as the smallest that is large enough."""

import json
import math
import re
import time
from collections.abc import Mapping, Sequence

import msgspec

from protocol.codecs.register import Register, checked_devices
from protocol.devices import MILLI_PER_CORE, Amount, Device, Kind, Offer
from protocol.errors import InputError
from protocol.family import Completion, Figures, Served
from protocol.objects import Container, Node
from protocol.refusals import Reason, Refusal
from protocol.requests import Request
from protocol.resources import whole_number
from protocol.text import decode_json, parse_count
from vendors.common.description import ALL_CORES, MOST_MIB, Cores, Description, FromRegister, Memory, PodKeys, Selectors
from vendors.common.optional import Values
from vendors.common.third_party import SampleNode, ThirdPartyFamily, compact_json, refuse_zero

_WORD = "Enflame"
_REGISTER = "enflame.com/gcu-drs-capacity"
_CONTAINERS = "assigned-containers"
_ASSIGNED = "enflame.com/gcu-assigned"
_TIME, _ID, _INDEX, _MINOR = (f"{_ASSIGNED}-{part}" for part in ("time", "id", "index", "minor"))
_SIZE = "enflame.com/gcu-request-size"
_PROFILE = re.compile(r"([1-9][0-9]?)g?\.([1-9][0-9]{0,2})(?:gb)?", re.IGNORECASE)
_MOST_SLICES = 99
_GIB = 1024


class _Card(msgspec.Struct):
    capacity: int | str
    index: str = ""
    minor: str = ""


class _Capacity(msgspec.Struct):
    devices: list[_Card]
    profiles: dict[str, str]
    """The id of each, by a name such as 3g.20gb."""


class _Slice(msgspec.Struct, frozen=True, order=True):
    size: int
    memory_gib: int
    name: str


class EnflameDrs(ThirdPartyFamily):
    """A kind's mode lists its profiles. They have no fixed places, so the fit takes them for shares."""

    own_annotations = plugin_edits = (_CONTAINERS, _ASSIGNED, _TIME, _ID, _INDEX, _MINOR, _SIZE)

    def __init__(self, values: Values) -> None:
        description = Description(
            word=_WORD,
            count=values["resourceNameDRSGCU"],
            memory=Memory(values["resourceNameGCUMemory"]),
            cores=Cores(values["resourceNameGCUCore"]),
            devices=FromRegister(_REGISTER),
            selectors=Selectors(ids="enflame.com/use-gpuuuid", not_ids="enflame.com/nouse-gpuuuid"),
            pod_keys=PodKeys("hami.io/enflame-vgpu-devices-allocated"),
            lock=None,
        )
        super().__init__(description)
        # Each of the three asks for a slice by itself.
        self.names = self.names._replace(share_resources=frozenset(), mode_resources=self.names.share_resources)

    def complete(self, container: Container) -> Completion:
        return Completion(needs_scheduler=self.request(container, {}) is not None)

    def request(self, container: Container, annotations: Mapping[str, str]) -> Request | None:
        """`parts` is the slice's size. The memory is as written, and only a node can tell whether it means GiB."""
        names = self.names
        size = whole_number(container, names.count_resource, most=_MOST_SLICES)
        for resource in [names.count_resource] if size is not None else sorted(names.mode_resources):
            refuse_zero(container, resource)
        memory = 0 if size else whole_number(container, names.memory_resource, most=MOST_MIB) or 0
        cores = 0 if size else whole_number(container, names.cores_resource, most=ALL_CORES) or 0
        if not (size or memory or cores):
            return None
        selector = self.description.selectors.read(annotations)
        return Request(_WORD, 1, memory, compute_milli=cores * MILLI_PER_CORE, selector=selector, parts=size or 0)

    def figures(self, request: Request) -> Figures:
        return Figures(memory_mib=(), cores=())  # They differ from node to node.

    def offers(self, kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
        slices = _slices(kind.mode.split())
        is_in_gib = request.memory_mib <= 2 * slices[-1].memory_gib
        least_mib = request.memory_mib * _GIB if is_in_gib else request.memory_mib
        for candidate in slices:
            cost = _cost(candidate, slices)
            is_enough = cost.memory_mib >= least_mib and cost.compute_milli >= request.compute_milli
            if is_enough and request.parts in (0, candidate.size):
                return (Offer(cost),)
        return Refusal(Reason.CARD_MODE, detail=f"no slice suits it, and they are {', '.join(kind.mode.split())}")

    def read_devices(self, node: Node) -> Register | None:
        value = node.metadata.annotations.get(_REGISTER)
        if value is None:
            return None
        listed = decode_json(value, _Capacity, what="the JSON")
        profile_ids = {name.strip(): profile_id for name, profile_id in listed.profiles.items()}
        slices = _slices(list(profile_ids))
        if not slices:
            raise InputError("it has no profile with a name like 1g.6gb")
        mode, memory_mib = " ".join(each.name for each in slices), max(each.memory_gib for each in slices) * _GIB
        devices = []
        for position, card in enumerate(listed.devices):
            index = parse_count(card.index) if card.index.isdecimal() else position
            slots = parse_count(str(card.capacity).strip())
            # Cores stand for slices here, so a card with fewer than the largest profile has fewer.
            cores = min(math.ceil(ALL_CORES * slots / slices[-1].size), ALL_CORES)
            kind = Kind(_WORD, _WORD, mode, Amount(slots, memory_mib, cores * MILLI_PER_CORE))
            said = {"minor": card.minor.strip() or str(index), "profiles": profile_ids}
            devices.append(Device(f"{node.metadata.name}-enflame-drs-{index}", kind, index, custom_info=said))
        return Register(checked_devices(devices), answers_handshake=False)

    def plugin_annotations(self, node_name: str, containers: Sequence[Served]) -> Mapping[str, str]:
        annotations = {_ASSIGNED: "false", _TIME: str(time.time_ns())}
        by_container = {}
        for name, _, granted in containers:
            for device, grant in granted:
                slices, profile_ids = _slices(device.kind.mode.split()), device.custom_info["profiles"]
                chosen = next(each for each in slices if _cost(each, slices) == grant.cost)
                entry: dict[str, object] = {"allocated": False, "request": chosen.size}
                if isinstance(profile_ids, dict) and profile_ids[chosen.name]:
                    entry["profileID"] = profile_ids[chosen.name]
                by_container[name] = entry | {"profileName": chosen.name}
                index, minor = str(device.index), str(device.custom_info["minor"])
                annotations = {_ID: index, _INDEX: index, _MINOR: minor, _SIZE: str(chosen.size)} | annotations
        return annotations | {_CONTAINERS: compact_json(dict(sorted(by_container.items())))}

    def sample_node(self, name: str, count: int) -> SampleNode:
        cards = [{"index": str(index), "minor": str(index), "capacity": 6} for index in range(count)]
        register = json.dumps({"devices": cards, "profiles": {"1g.6gb": "0", "3g.20gb": "1", "6g.40gb": "2"}})
        return SampleNode({self.names.count_resource: 6 * count}, {_REGISTER: register})


def _slices(names: Sequence[str]) -> list[_Slice]:
    """The smallest first."""
    matches = filter(None, map(_PROFILE.fullmatch, names))
    return sorted(_Slice(int(match[1]), int(match[2]), match[0]) for match in matches)


def _cost(chosen: _Slice, slices: Sequence[_Slice]) -> Amount:
    cores = math.ceil(ALL_CORES * chosen.size / slices[-1].size)
    return Amount(1, chosen.memory_gib * _GIB, cores * MILLI_PER_CORE)
