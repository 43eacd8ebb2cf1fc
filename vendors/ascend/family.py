"""One kind of Ascend chip: its sizes, its two ways of sharing, and what its plugin is told."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import chain, combinations

from msgspec import structs

from protocol.codecs.register import MAX_DEVICES, Register
from protocol.devices import Device, Kind, Offer
from protocol.family import Completion, Figures, PodCompletion, Scene, Served
from protocol.objects import Container, Node, Pod
from protocol.refusals import Reason, Refusal
from protocol.requests import Request
from protocol.resources import device_count, invalid_value, whole_number
from vendors.ascend.chips import IN_PAIRS, Chip
from vendors.common.description import ALL_CORES, Cores, Description, FromRegister, Memory, PodKeys, Selectors
from vendors.common.third_party import Sample, ThirdPartyFamily, compact_json, with_cores

_MODE_KEY = "huawei.com/vnpu-mode"
_SOFT = "hami-core"
_NODE_IS_SOFT = "hami-vnpu-core"
_VISIBLE_DEVICES = "ASCEND_VISIBLE_DEVICES"
_PREDICATE_TIME = "predicate-time"
_NETWORK = "NetworkID"


def _description(chip: Chip) -> Description:
    word = chip.common_word
    return Description(
        word=word,
        count=chip.resource_name,
        memory=Memory(chip.resource_memory_name, unit_mib=chip.memory_factor or 1),
        cores=Cores(chip.resource_core_name) if chip.resource_core_name else None,
        devices=FromRegister(
            f"hami.io/node-register-{word}",
            handshake=f"hami.io/node-handshake-{word}",
            link_group=_NETWORK if word.startswith("Ascend910") else "",
        ),
        selectors=Selectors(ids=f"hami.io/use-{word}-uuid", not_ids=f"hami.io/no-use-{word}-uuid"),
        pod_keys=PodKeys.of(word),
    )


class Ascend(ThirdPartyFamily):
    def __init__(self, chip: Chip, *, nodes_are_soft: bool = False, hides_unless: frozenset[str] = frozenset()) -> None:
        """If `hides_unless` has any resources, a container that asks for none of them is shown no NPU."""
        self._chip = chip
        self._sizes = sorted((template.memory, template.name) for template in chip.templates)
        self._nodes_are_soft = nodes_are_soft
        self._hides_unless = hides_unless
        self._details_key = f"huawei.com/{chip.common_word}"
        self.own_annotations = (_PREDICATE_TIME, self._details_key)
        self.sees_every_pod = bool(hides_unless)
        smallest_mib = self._sizes[0][0] if self._sizes else chip.memory_allocatable
        slots = max(chip.memory_allocatable // smallest_mib, 1)
        super().__init__(_description(chip), Sample("", slots, chip.memory_allocatable, chip.ai_core))

    # Admission. The sizes depend on the pod's mode, so they wait for `complete_pod`.

    def complete(self, container: Container) -> Completion:
        if whole_number(container, self.description.count, most=MAX_DEVICES):
            return Completion(needs_scheduler=True, runtime_class=self._chip.runtime_class_name)
        completion = super().complete(container)
        if self._hides_unless and not any(device_count(container, name) for name in self._hides_unless):
            completion.env[_VISIBLE_DEVICES] = ""
        return completion

    def complete_pod(self, pod: Pod) -> PodCompletion:
        names, changes = self.names, {}
        for container, _ in pod.containers():
            request = self.request(container, pod.metadata.annotations)
            if request is None:
                continue
            limits = {names.count_resource: max(request.count, self._least_count)}
            if request.memory_mib:
                limits[names.memory_resource] = request.memory_mib // names.memory_unit_mib
            changes[container.name] = {
                resource: value for resource, value in limits.items() if device_count(container, resource) != value
            }
        return PodCompletion(resources=changes)

    def request(self, container: Container, annotations: Mapping[str, str]) -> Request | None:
        request = super().request(container, annotations)
        if request is None:
            return None
        if self._is_paired and request.count > 1 and request.count % 2:
            raise invalid_value(container, self.names.count_resource, "must be 1 or even, since a card has two NPUs")
        is_sized = container.quantity(self.names.memory_resource) is not None
        if annotations.get(_MODE_KEY) == _SOFT:
            request = structs.replace(request, traits=frozenset({_SOFT}))
            return request if is_sized else self._with_memory(request, self._chip.memory_allocatable)

        if request.compute_milli:
            rule = f"a template has its own cores; leave it out, or annotate the pod with {_MODE_KEY}: {_SOFT}"
            raise invalid_value(container, self.names.cores_resource, rule)
        memory_mib = self._rounded_up(container, request.memory_mib) if is_sized else self._chip.memory_allocatable
        if request.count > self._least_count and memory_mib != self._chip.memory_allocatable:
            whole = self._in_units(self._chip.memory_allocatable)
            rule = f"several NPUs come only whole; leave it out, or ask for {whole}"
            raise invalid_value(container, self.names.memory_resource, rule)
        return self._with_memory(request, memory_mib)

    def _rounded_up(self, container: Container, memory_mib: int) -> int:
        """Raises InputError."""
        whole_mib = self._chip.memory_allocatable
        if memory_mib > max(self._chip.memory_capacity, whole_mib):
            sizes = ", ".join(str(self._in_units(mib)) for mib in (*(mib for mib, _ in self._sizes), whole_mib))
            raise invalid_value(container, self.names.memory_resource, f"the sizes of this chip are {sizes}")
        return next((mib for mib, _ in self._sizes if mib >= memory_mib), whole_mib)

    def _in_units(self, memory_mib: int) -> int:
        return memory_mib // self.names.memory_unit_mib

    @staticmethod
    def _with_memory(request: Request, memory_mib: int) -> Request:
        return structs.replace(request, memory_mib=memory_mib, memory_percent=0)

    @property
    def _is_paired(self) -> bool:
        return self._chip.common_word == IN_PAIRS

    @property
    def _least_count(self) -> int:
        return 2 if self._is_paired and self._chip.super_pod else 1

    def figures(self, request: Request) -> Figures:
        counts = sorted({self._least_count, *range(2, MAX_DEVICES, 2)}) if self._is_paired else None
        if _SOFT in request.traits:
            return Figures(counts)
        return Figures(counts, [mib for mib, _ in self._sizes] if request.count <= self._least_count else (), ())

    # Scheduling

    def read_devices(self, node: Node) -> Register | None:
        register = super().read_devices(node)
        if register is None:
            return None
        stated = node.metadata.annotations.get(_NODE_IS_SOFT)
        is_soft = self._nodes_are_soft if stated is None else stated == "true"
        devices = (with_cores(device, ALL_CORES) if is_soft else device for device in register.devices)
        mode = _SOFT if is_soft else ""
        return register._replace(devices=tuple(replace(each, kind=each.kind._replace(mode=mode)) for each in devices))

    def offers(self, kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
        if _SOFT in request.traits and kind.mode != _SOFT:
            return Refusal(Reason.CARD_MODE, detail=f"{_MODE_KEY}: {_SOFT} needs a node with {_NODE_IS_SOFT}: true")
        return super().offers(kind, request)

    def plugin_annotations(self, node_name: str, containers: Sequence[Served]) -> Mapping[str, str]:
        entries = []
        for _, request, granted in containers:
            templates = {} if request and _SOFT in request.traits else dict(reversed(self._sizes))
            for device, grant in granted:
                memory_mib, cores = grant.cost.memory_mib, grant.cost.cores
                entry = {"UUID": device.id, "temp": templates.get(memory_mib), "memory": memory_mib, "core": cores}
                entries.append({key: value for key, value in entry.items() if value})
        return {_PREDICATE_TIME: str(int(time.time())), self._details_key: compact_json(entries)}

    def sample_entry(self, node_name: str, index: int, count: int) -> dict[str, object]:
        return super().sample_entry(node_name, index, count) | {"custominfo": {_NETWORK: index // 4}}


class PairedAscend(Ascend):
    """Several NPUs are taken as whole cards: the indexes 2k and 2k+1."""

    def device_sets(
        self, request: Request, candidates: Sequence[Device], scene: Scene
    ) -> Iterable[Sequence[Device]] | Refusal | None:
        if request.count == 1:
            return None
        by_card: dict[int, list[Device]] = {}
        for device in candidates:
            by_card.setdefault(device.index // 2, []).append(device)
        pairs = [devices for devices in by_card.values() if len(devices) == 2]
        if 2 * len(pairs) < request.count:
            return Refusal(Reason.TOO_FEW_FIT, request.count, 2 * len(pairs), "only both NPUs of a card count")
        return (list(chain(*chosen)) for chosen in combinations(pairs, request.count // 2))
