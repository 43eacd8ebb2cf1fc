"""Cambricon's description: resource names, annotation keys, and what a card offers in each mode. Loads no driver."""

import time
from collections.abc import Iterable, Mapping, Sequence

from protocol.codecs.register import MAX_DEVICES
from protocol.devices import MILLI_PER_CORE, Amount, Device, Grant, Kind, Offer
from protocol.errors import InputError, quoted
from protocol.family import Completion, Handoff
from protocol.objects import Container, Node
from protocol.quantity import whole_quantity
from protocol.refusals import Reason, Refusal
from protocol.requests import Request
from protocol.resources import aliased_count, device_count, invalid_value, whole_number
from vendors.cambricon import modes
from vendors.cambricon.modes import ALL_COMPUTE, COUNT, FAMILY, GIB, VCORE, VMEMORY, VMEMORY_MIB, SmluNames
from vendors.common.description import MOST_MIB, DescribedFamily, Description, FromRegister, Memory, PodKeys, Selectors

_THEIR_SMLU = f"{modes.DYNAMIC_SMLU}/cambricon"
_SMLU_LOCK_S = 120.0
_INSTANCES = "slicewise.io/mlu-instances"
_SELECTORS = Selectors(
    models="cambricon.com/use-mlutype",
    not_models="cambricon.com/nouse-mlutype",
    ids="cambricon.com/use-gpuuuid",
    not_ids="cambricon.com/nouse-gpuuuid",
)
_DESCRIPTION = Description(
    word=FAMILY,
    count=COUNT,
    memory=Memory(modes.MEMORY_MIB),
    devices=FromRegister("hami.io/node-mlu-register", handshake="hami.io/node-handshake-mlu"),
    selectors=_SELECTORS,
    pod_keys=PodKeys.of("cambricon-mlu"),
    plugin_answers=(*modes.SMLU_FLAGS, modes.SMLU_INSTANCE),
)


class Cambricon(DescribedFamily):
    def __init__(self, aliases: frozenset[str] = frozenset(), smlu: SmluNames | None = None) -> None:
        super().__init__(_DESCRIPTION)
        smlu = smlu or SmluNames()
        self._smlu = smlu
        smlu_units = dict.fromkeys((VMEMORY, smlu.memory), VMEMORY_MIB)
        handed_over = {_INSTANCES, modes.SMLU_PROFILE, modes.SHARE_FLAG, modes.SHARE_TIME, modes.SPLIT_SLOTS}
        self.names = self.names._replace(
            aliases=aliases | {modes.OLD_COUNT, modes.VIRTUAL_COUNT},
            mode_resources=frozenset({modes.MEMORY_GIB, VMEMORY, VCORE, *smlu}),
            model_prefixes=tuple(f"{COUNT}{digit}" for digit in range(1, 10)),
            other_memory_units=((modes.MEMORY_GIB, GIB), *smlu_units.items()),
            cores_resource=smlu.cores,
            topology="slicewise.io/node-mlu-topology",
            partitions=_INSTANCES,
            existing_partitions="slicewise.io/node-mlu-instances",
            other_system_annotations=self.names.other_system_annotations | handed_over,
            other_locks=((modes.SMLU_LOCK, _SMLU_LOCK_S),),
        )

    def complete(self, container: Container) -> Completion:
        completion = Completion()
        is_split = bool(device_count(container, modes.MEMORY_MIB))
        if is_split:
            if container.quantity(COUNT) is None and not self._served(container):
                completion.resources[COUNT] = 1
            completion.post_start = (modes.SPLIT_PROGRAM,)
        smlu = self._smlu_of(container)
        is_smlu = device_count(container, smlu.memory) or device_count(container, modes.VIRTUAL_COUNT)
        if is_smlu and not is_split and container.quantity(smlu.cores) is None:
            completion.resources[smlu.cores] = 100
        if device_count(container, smlu.cores) and not device_count(container, smlu.memory):
            completion.warnings.append(
                f"without {smlu.memory} it takes all memory, which Cambricon's own plugin mishandles"
            )
        completion.needs_scheduler = bool(completion.resources or self._served(container))
        return completion

    def request(self, container: Container, annotations: Mapping[str, str]) -> Request | None:
        smlu = self._smlu_of(container)
        sizes = _sizes_mib(container, smlu)
        cores = whole_number(container, smlu.cores, most=100)
        served = self._served(container)
        if not served:
            return None
        count_resources = served - self.names.mode_resources - set(smlu)
        counts = {whole_number(container, name, most=MAX_DEVICES) for name in count_resources}
        is_smlu = not served.isdisjoint(smlu)
        has_other_mode_s_size = is_smlu and bool(sizes.keys() - {smlu.memory})
        if len(sizes) > 1 or len(counts) > 1 or has_other_mode_s_size:
            mixed = ", ".join(sorted(served | sizes.keys()))
            raise InputError(f"container {quoted(container.name)} mixes {mixed}; name one count and one kind of share")
        if cores == 0:
            raise invalid_value(container, smlu.cores, "must be from 1 to 100")
        if sizes.get(modes.MEMORY_MIB, GIB) < GIB:
            raise invalid_value(container, modes.MEMORY_MIB, f"must be {GIB} or more, since limits are in whole GiB")
        stated_count = counts.pop() if counts else None
        is_whole = not sizes and (is_smlu or container.quantity(modes.OLD_COUNT) is not None)
        return Request(
            FAMILY,
            count=stated_count or aliased_count(container, self.names) or 1,
            memory_mib=sum(sizes.values()),
            memory_percent=100 if is_whole else 0,
            compute_milli=(cores or 100) * MILLI_PER_CORE if is_smlu else 0,
            selector=_SELECTORS.read(annotations),
            resources=served,
        )

    def offers(self, kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
        mode, _, link_policy = (kind.mode or modes.ENV_SHARE).partition("/")
        if not request.selector.allows_model(kind.model):
            return Refusal(Reason.CARD_TYPE)
        served = kind.resources or (COUNT,)
        if request.resources.isdisjoint(served):
            return Refusal(Reason.CARD_TYPE, detail=f"its plugin serves {' and '.join(served)}")
        if mode == modes.DYNAMIC_SMLU:
            return _offer_instance(kind, request)
        if request.memory_mib or request.compute_milli not in (0, ALL_COMPUTE):
            return _offer_share(kind, mode, request)
        wants_whole_card = request.compute_milli or (request.memory_percent and _limits_memory(kind, mode))
        if mode == modes.ENV_SHARE and not wants_whole_card:
            return (Offer(Amount(slots=1)),)
        rings = modes.least_rings(kind.model, link_policy, request.count) if mode == modes.TOPOLOGY_AWARE else 0
        whole_card = Amount(1, kind.capacity.memory_mib, kind.capacity.compute_milli)
        return (Offer(whole_card, needs_idle=True, least_rings=rings),)

    def devices_from_capacity(self, node: Node) -> Sequence[Device]:
        """Cambricon's own plugin in mode dynamic-smlu, with HAMi's ids."""
        capacity = node.status.capacity
        # A resource that a plugin once served stays in the capacity, as 0.
        pairs = self._smlu_pairs(name for name, value in capacity.items() if whole_quantity(value))
        if not pairs:
            return ()
        smlu = pairs[0]
        memory_units = whole_quantity(capacity.get(smlu.memory, 0)) or 0
        cores = whole_quantity(capacity.get(smlu.cores, 0)) or 0
        cards = cores // 100
        if not 0 < cards <= MAX_DEVICES:
            return ()
        size = Amount(100, min(memory_units // cards * VMEMORY_MIB, MOST_MIB), ALL_COMPUTE)
        kind = Kind(FAMILY, FAMILY, _THEIR_SMLU, size, resources=(smlu.cores, smlu.memory))
        return [Device(f"{node.metadata.name}-cambricon-mlu-{slot}", kind, slot) for slot in range(cards)]

    def handoff(self, granted: Sequence[tuple[Device, Grant]]) -> Handoff:
        device, grant = granted[0]
        mode = device.kind.mode
        if mode == modes.MLU_SHARE:
            now = str(time.time_ns())
            return Handoff({modes.SHARE_FLAG: "false", modes.SHARE_TIME: now, modes.SPLIT_SLOTS: str(device.index)})
        if not mode.startswith(modes.DYNAMIC_SMLU):
            return Handoff({})
        profile = f"{device.index}_{grant.cost.cores}_{grant.cost.memory_mib // VMEMORY_MIB}"
        annotations = {modes.SMLU_PROFILE: profile, **dict.fromkeys(modes.SMLU_FLAGS, "false")}
        return Handoff(annotations, lock=modes.SMLU_LOCK) if mode == _THEIR_SMLU else Handoff(annotations)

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


def _sizes_mib(container: Container, smlu: SmluNames) -> dict[str, int]:
    """The memory that it asks for, by resource. Raises InputError."""
    units_mib = {modes.MEMORY_MIB: 1, modes.MEMORY_GIB: GIB, smlu.memory: VMEMORY_MIB}
    sizes = {}
    for resource, unit_mib in units_mib.items():
        if units := whole_number(container, resource, most=MOST_MIB // unit_mib):
            sizes[resource] = units * unit_mib
    return sizes


def _limits_memory(kind: Kind, mode: str) -> bool:
    """Whether a container on such a card can be held to a part of its memory."""
    return mode == modes.MLU_SHARE or (mode == modes.ENV_SHARE and "370" in kind.model)


def _offer_instance(kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
    if request.count > 1:
        return Refusal(Reason.CARD_TYPE, detail=f"in mode {modes.DYNAMIC_SMLU}, a pod gets one card")
    cost = Amount(1, request.memory_mib or kind.capacity.memory_mib, request.compute_milli)
    return (Offer(cost, needs_idle=cost.compute_milli == ALL_COMPUTE, once_per_pod=True),)


def _offer_share(kind: Kind, mode: str, request: Request) -> Sequence[Offer] | Refusal:
    """Of the memory alone. Mode mlu-share serves those that are asked for in GiB, and no others."""
    is_in_gib = modes.MEMORY_GIB in request.resources
    suits_mode = is_in_gib == (mode == modes.MLU_SHARE)
    if request.compute_milli or not suits_mode or not _limits_memory(kind, mode):
        return Refusal(Reason.CARD_TYPE, detail=f"this share cannot be had of such a card in mode {mode}")
    return (Offer(Amount(1, request.memory_mib)),)
