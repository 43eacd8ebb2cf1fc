"""Moore Threads. A card has 16 cores, and a pod's memory and cores are totals over its cards."""

import time
from collections.abc import Iterable, Mapping, Sequence

from protocol.codecs.register import MAX_DEVICES
from protocol.devices import MILLI_PER_CORE, Amount, Device, Kind
from protocol.errors import InputError
from protocol.family import Completion, Figures, PodCompletion, Scene, Served
from protocol.objects import Container, Node, Pod
from protocol.quantity import whole_quantity
from protocol.refusals import Reason, Refusal
from protocol.requests import Request
from protocol.resources import device_count, invalid_value, whole_number
from vendors.common.description import MOST_MIB, Cores, Description, FromCapacity, Memory, PodKeys, Selectors
from vendors.common.optional import OptionalVendor, Setting, Values, numbers
from vendors.common.third_party import SampleNode, ThirdPartyFamily, indexes_of_the_last, refuse_zero

_CORES_A_CARD = 16
_SLOTS = 100
_UNIT_MIB = 512
_ID_PATTERN = "{node}-mthreads-{index}"
_INDEXES, _TIME, _NODE = "mthreads.com/gpu-index", "mthreads.com/predicate-time", "mthreads.com/predicate-node"
_SEVERAL_CARDS = "mthreads.com/request-gpu-num"


class Mthreads(ThirdPartyFamily):
    own_annotations = (_INDEXES, _TIME, _NODE)

    def __init__(self, values: Values) -> None:
        description = Description(
            word="Mthreads",
            count=values["resourceCountName"],
            memory=Memory(values["resourceMemoryName"], _UNIT_MIB),
            cores=Cores(values["resourceCoreName"]),
            devices=FromCapacity(_ID_PATTERN, _SLOTS),
            selectors=Selectors(ids="mthreads.ai/use-gpuuuid", not_ids="mthreads.ai/nouse-gpuuuid"),
            pod_keys=PodKeys("hami.io/mthreads-vgpu-devices-allocated"),
            lock=None,
        )
        super().__init__(description)
        # Its nodes advertise the memory and the cores, and need not advertise the count.
        self.names = self.names._replace(share_resources=frozenset(), mode_resources=self.names.share_resources)
        self._card_sizes: list[int] = sorted(set(values["memoryPerCard"]))
        powers_of_two = (2**power for power in range(1, self._card_sizes[-1].bit_length()))
        self._sizes = sorted({*powers_of_two, *self._card_sizes})

    def complete(self, container: Container) -> Completion:
        names = self.names
        refuse_zero(container, names.count_resource)
        request = self.request(container, {})
        if request is None:
            is_sized = any(device_count(container, resource) for resource in names.mode_resources)
            return Completion(warnings=[f"it is not ours to place without {names.count_resource}"] if is_sized else [])
        completion = Completion(needs_scheduler=True)
        if not self._takes_whole_cards(container):
            return completion

        totals = {names.cores_resource: request.count * _CORES_A_CARD}
        if request.memory_mib:
            totals[names.memory_resource] = request.count * request.memory_mib // _UNIT_MIB
        for resource, total in totals.items():
            if (stated := device_count(container, resource)) != total:
                completion.resources[resource] = total
                if stated:
                    completion.warnings.append(f"{resource} is now {total}: it gets whole cards")
        return completion

    def complete_pod(self, pod: Pod) -> PodCompletion:
        counts = [device_count(container, self.names.count_resource) for container, _ in pod.containers()]
        several = [count for count in counts if count > 1]
        return PodCompletion({_SEVERAL_CARDS: str(several[-1])} if several else {})

    def figures(self, request: Request) -> Figures:
        if request.count > 1:
            return Figures(memory_mib=(), cores=())
        return Figures(memory_mib=[units * _UNIT_MIB for units in self._sizes])

    def _takes_whole_cards(self, container: Container) -> bool:
        names = self.names
        return device_count(container, names.count_resource) > 1 or container.quantity(names.memory_resource) is None

    def _memory_mib(self, container: Container) -> int:
        if self._takes_whole_cards(container):  # Where cards differ, only the node can say how much that is.
            return self._card_sizes[0] * _UNIT_MIB if len(self._card_sizes) == 1 else 0
        units = whole_quantity(container.quantity(self.names.memory_resource) or 0)
        if units is None or units not in self._sizes:
            rule = f"the sizes are {', '.join(map(str, self._sizes))}, in units of {_UNIT_MIB} MiB"
            raise invalid_value(container, self.names.memory_resource, rule)
        return units * _UNIT_MIB

    def _cores(self, container: Container) -> int:
        if self._takes_whole_cards(container):
            return _CORES_A_CARD
        return whole_number(container, self.names.cores_resource, most=_CORES_A_CARD) or 0

    def devices_from_capacity(self, node: Node) -> Sequence[Device]:
        names, capacity = self.names, node.status.capacity
        cards = (whole_quantity(capacity.get(names.cores_resource, 0)) or 0) // _CORES_A_CARD
        if not cards:
            return ()
        if cards > MAX_DEVICES:
            raise InputError(f"{names.cores_resource} stands for {cards} devices, and the limit is {MAX_DEVICES}")
        memory_mib = (whole_quantity(capacity.get(names.memory_resource, 0)) or 0) * _UNIT_MIB // cards
        size = Amount(_SLOTS, min(memory_mib, MOST_MIB), _CORES_A_CARD * MILLI_PER_CORE)
        kind = Kind(names.family, names.family, "", size, resources=(names.cores_resource, names.memory_resource))
        return [Device(_ID_PATTERN.format(node=node.metadata.name, index=index), kind, index) for index in range(cards)]

    def device_sets(
        self, request: Request, candidates: Sequence[Device], scene: Scene
    ) -> Iterable[Sequence[Device]] | Refusal | None:
        """Its plugin is told one list of cards for the whole pod."""
        if not scene.earlier:
            return None
        same = [device for device in candidates if device in scene.earlier]
        if len(same) < min(request.count, len(scene.earlier)):
            return Refusal(Reason.CARD_APART)
        return [[*same, *(device for device in candidates if device not in same)][: request.count]]

    def plugin_annotations(self, node_name: str, containers: Sequence[Served]) -> Mapping[str, str]:
        return {_INDEXES: indexes_of_the_last(containers), _TIME: str(time.time_ns()), _NODE: node_name}

    def sample_node(self, name: str, count: int) -> SampleNode:
        names = self.names
        return SampleNode(
            {names.cores_resource: count * _CORES_A_CARD, names.memory_resource: count * self._card_sizes[0]}
        )


VENDOR = OptionalVendor(
    name="mthreads",
    title="Moore Threads",
    build=lambda values: [Mthreads(values)],
    settings=(
        Setting("resourceCountName", "--mthreads-name", "mthreads.com/vgpu", "the number of cards"),
        Setting("resourceMemoryName", "--mthreads-memory", "mthreads.com/sgpu-memory", "memory, in units of 512 MiB"),
        Setting("resourceCoreName", "--mthreads-cores", "mthreads.com/sgpu-core", "cores, of which a card has 16"),
        Setting(
            "memoryPerCard", "--mthreads-card-memory", "96", "that of each model, in those units", numbers(2, 1950)
        ),
    ),
)
