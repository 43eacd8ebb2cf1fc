"""Cambricon's description: resource names, annotation keys, and what a card offers in each mode. Loads no driver."""

import time
from collections.abc import Iterable, Mapping, Sequence

from protocol.codecs.register import MAX_DEVICES
from protocol.devices import MILLI_PER_CORE, Amount, Device, Grant, Kind, Offer
from protocol.errors import InputError, quoted
from protocol.family import Completion, Family, Handoff, Names
from protocol.objects import Container, Node
from protocol.quantity import whole_quantity
from protocol.refusals import Reason, Refusal
from protocol.requests import Request, Selector
from protocol.resources import aliased_count, device_count, invalid_value, whole_number
from protocol.text import comma_list
from vendors.cambricon import modes
from vendors.cambricon.modes import ALL_COMPUTE, COUNT, FAMILY, GIB, VCORE, VMEMORY, VMEMORY_MIB, SmluNames

_MOST_MIB = 999_999
_THEIR_SMLU = f"{modes.DYNAMIC_SMLU}/cambricon"
_SMLU_LOCK_S = 120.0
_INSTANCES = "slicewise.io/mlu-instances"


class Cambricon(Family):
    def __init__(self, aliases: frozenset[str] = frozenset(), smlu: SmluNames | None = None) -> None:
        self._smlu = smlu = smlu or SmluNames()
        smlu_units = dict.fromkeys((VMEMORY, smlu.memory), VMEMORY_MIB)
        self.names = Names(
            family=FAMILY,
            count_resource=COUNT,
            aliases=aliases | {modes.OLD_COUNT, modes.VIRTUAL_COUNT},
            share_resources=frozenset({modes.MEMORY_MIB}),
            mode_resources=frozenset({modes.MEMORY_GIB, VMEMORY, VCORE, *smlu}),
            model_prefixes=tuple(f"{COUNT}{digit}" for digit in range(1, 10)),
            memory_resource=modes.MEMORY_MIB,
            other_memory_units=((modes.MEMORY_GIB, GIB), *smlu_units.items()),
            cores_resource=smlu.cores,
            foreign_memory="",
            register="hami.io/node-mlu-register",
            topology="slicewise.io/node-mlu-topology",
            handshake="hami.io/node-handshake-mlu",
            allocated="hami.io/cambricon-mlu-devices-allocated",
            to_allocate="hami.io/cambricon-mlu-devices-to-allocate",
            partitions=_INSTANCES,
            existing_partitions="slicewise.io/node-mlu-instances",
            other_system_annotations=frozenset(
                {_INSTANCES, modes.SMLU_PROFILE, modes.SMLU_INSTANCE, *modes.SMLU_FLAGS}
                | {modes.SHARE_FLAG, modes.SHARE_TIME, modes.SPLIT_SLOTS}
            ),
            other_locks=((modes.SMLU_LOCK, _SMLU_LOCK_S),),
        )

    def complete(self, container: Container) -> Completion:
        completion = Completion()
        if device_count(container, modes.MEMORY_MIB):
            if container.quantity(COUNT) is None and not self._served(container):
                completion.resources[COUNT] = 1
            completion.post_start = (modes.SPLIT_PROGRAM,)
        smlu = self._smlu_of(container)
        is_smlu = device_count(container, smlu.memory) or device_count(container, modes.VIRTUAL_COUNT)
        if is_smlu and container.quantity(smlu.cores) is None and not completion.post_start:
            completion.resources[smlu.cores] = 100
        if device_count(container, smlu.cores) and not device_count(container, smlu.memory):
            completion.warnings.append(
                f"without {smlu.memory} it takes all memory, which Cambricon's own plugin mishandles"
            )
        completion.needs_scheduler = bool(completion.resources or self._served(container))
        return completion

    def request(self, container: Container, annotations: Mapping[str, str]) -> Request | None:
        smlu = self._smlu_of(container)
        units = {modes.MEMORY_MIB: 1, modes.MEMORY_GIB: GIB, smlu.memory: VMEMORY_MIB}
        sizes = {name: size for name, unit in units.items() if (size := _mib(container, name, unit))}
        cores = whole_number(container, smlu.cores, most=100)
        if not (served := self._served(container)):
            return None
        count_resources = served - self.names.mode_resources - set(smlu)
        counts = {whole_number(container, name, most=MAX_DEVICES) for name in count_resources}
        is_smlu = not served.isdisjoint(smlu)
        if len(sizes) > 1 or len(counts) > 1 or (is_smlu and sizes.keys() - {smlu.memory}):
            mixed = ", ".join(sorted(served | sizes.keys()))
            raise InputError(f"container {quoted(container.name)} mixes {mixed}; name one count and one kind of share")
        if cores == 0:
            raise invalid_value(container, smlu.cores, "must be from 1 to 100")
        if sizes.get(modes.MEMORY_MIB, GIB) < GIB:
            raise invalid_value(container, modes.MEMORY_MIB, f"must be {GIB} or more, since limits are in whole GiB")
        is_whole = not sizes and (is_smlu or container.quantity(modes.OLD_COUNT) is not None)
        return Request(
            FAMILY,
            count=next(iter(counts), None) or aliased_count(container, self.names) or 1,
            memory_mib=sum(sizes.values()),
            memory_percent=100 * is_whole,
            compute_milli=(cores or 100) * MILLI_PER_CORE * is_smlu,
            selector=Selector(
                models=comma_list(annotations.get("cambricon.com/use-mlutype", "")),
                not_models=comma_list(annotations.get("cambricon.com/nouse-mlutype", "")),
                ids=frozenset(comma_list(annotations.get("cambricon.com/use-gpuuuid", ""))),
                not_ids=frozenset(comma_list(annotations.get("cambricon.com/nouse-gpuuuid", ""))),
            ),
            resources=served,
        )

    def offers(self, kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
        mode, _, policy = (kind.mode or modes.ENV_SHARE).partition("/")
        if not request.selector.allows_model(kind.model):
            return Refusal(Reason.CARD_TYPE)
        if request.resources.isdisjoint(served := kind.resources or (COUNT,)):
            return Refusal(Reason.CARD_TYPE, detail=f"its plugin serves {' and '.join(served)}")
        all_mib, wanted = kind.capacity.memory_mib, Amount(1, request.memory_mib, request.compute_milli)
        if mode == modes.DYNAMIC_SMLU:
            if request.count > 1:
                return Refusal(Reason.CARD_TYPE, detail=f"in mode {mode}, a pod gets one card")
            cost = wanted._replace(memory_mib=request.memory_mib or all_mib)
            return (Offer(cost, needs_idle=cost.compute_milli == ALL_COMPUTE, once_per_pod=True),)
        is_share = request.memory_mib or request.compute_milli not in (0, ALL_COMPUTE)
        takes_limit = mode == modes.MLU_SHARE or (mode == modes.ENV_SHARE and "370" in kind.model)
        if is_share:
            is_other_mode_s = request.compute_milli or (modes.MEMORY_GIB in request.resources) != (
                mode == modes.MLU_SHARE
            )
            if is_other_mode_s or not takes_limit:
                return Refusal(Reason.CARD_TYPE, detail=f"this share cannot be had of such a card in mode {mode}")
            return (Offer(wanted),)
        if mode == modes.ENV_SHARE and not request.compute_milli and not (takes_limit and request.memory_percent):
            return (Offer(wanted),)
        rings = modes.least_rings(kind.model, policy, request.count) if mode == modes.TOPOLOGY_AWARE else 0
        return (Offer(Amount(1, all_mib, kind.capacity.compute_milli), needs_idle=True, least_rings=rings),)

    def devices_from_capacity(self, node: Node) -> Sequence[Device]:
        """Cambricon's own plugin in mode dynamic-smlu, with HAMi's ids."""
        capacity = node.status.capacity
        # A resource that a plugin once served stays in the capacity, as 0.
        if not (pairs := self._smlu_pairs(name for name, value in capacity.items() if whole_quantity(value))):
            return ()
        smlu = pairs[0]
        units, cores = (whole_quantity(capacity.get(name, 0)) or 0 for name in smlu)
        if not 0 < (cards := cores // 100) <= MAX_DEVICES:
            return ()
        size = Amount(100, min(units // cards * VMEMORY_MIB, _MOST_MIB), ALL_COMPUTE)
        kind = Kind(FAMILY, FAMILY, _THEIR_SMLU, size, resources=(smlu.cores, smlu.memory))
        return [Device(f"{node.metadata.name}-cambricon-mlu-{slot}", kind, slot) for slot in range(cards)]

    def handoff(self, granted: Sequence[tuple[Device, Grant]]) -> Handoff:
        device, (_, cost, _) = granted[0]
        if device.kind.mode == modes.MLU_SHARE:
            now = str(time.time_ns())
            return Handoff({modes.SHARE_FLAG: "false", modes.SHARE_TIME: now, modes.SPLIT_SLOTS: str(device.index)})
        if not device.kind.mode.startswith(modes.DYNAMIC_SMLU):
            return Handoff({})
        profile = f"{device.index}_{cost.cores}_{cost.memory_mib // VMEMORY_MIB}"
        annotations = {modes.SMLU_PROFILE: profile, **dict.fromkeys(modes.SMLU_FLAGS, "false")}
        return Handoff(annotations, lock=modes.SMLU_LOCK) if device.kind.mode == _THEIR_SMLU else Handoff(annotations)

    def advice(self, request: Request, refusal: Refusal) -> str:
        if refusal.reason is Reason.NODE_UNREGISTERED:
            return "it asks for MLUs"
        if refusal.reason is Reason.RINGS:
            return "that is the node's --mlulink-policy"
        return ""

    def _smlu_pairs(self, resources: Iterable[str]) -> list[SmluNames]:
        return sorted({pair for name in resources if (pair := self._smlu.pair_of(name))})

    def _smlu_of(self, container: Container) -> SmluNames:
        """The names that it uses, or else the configured ones."""
        pairs = self._smlu_pairs(self._served(container))
        if len(pairs) > 1:
            mixed = " and ".join(pair.memory.removesuffix(".vmemory") for pair in pairs)
            raise InputError(f"container {quoted(container.name)} mixes {mixed}; use the names that its node has")
        return pairs[0] if pairs else self._smlu

    def _served(self, container: Container) -> frozenset[str]:
        resources = container.resources.limits or container.resources.requests
        return frozenset(name for name in resources if self.names.is_served(name) and whole_number(container, name))


def _mib(container: Container, resource: str, unit_mib: int) -> int:
    return (whole_number(container, resource, most=_MOST_MIB // unit_mib) or 0) * unit_mib
