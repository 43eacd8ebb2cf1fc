"""NVIDIA's description: resource names, annotation keys, and what a card offers. Loads no driver."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from protocol.codecs.register import MAX_DEVICES
from protocol.devices import MILLI_PER_CORE, Amount, Device, Kind, Offer
from protocol.dra.objects import Opaque
from protocol.dra.shares import Size
from protocol.errors import InputError as InputError  # Released under this module too.
from protocol.errors import quoted
from protocol.family import Completion
from protocol.objects import Container, Node
from protocol.quantity import whole_quantity
from protocol.refusals import Reason, Refusal
from protocol.requests import Request, Selector
from protocol.resources import device_count, uncounted_profiles, whole_number
from protocol.text import is_true
from vendors.common.description import Cores, DescribedFamily, Description, FromRegister, Memory, PodKeys, Selectors
from vendors.nvidia import claims
from vendors.nvidia.foreign import foreign_cards, offer_foreign_card
from vendors.nvidia.mig.profiles import MIG_MODE, offer_slices
from vendors.nvidia.settings import KATALYST_MEMORY
from vendors.nvidia.settings import NvidiaSettings as NvidiaSettings
from vendors.nvidia.sharing import FAMILY, MPS_MODE, SHARED_MODE
from vendors.nvidia.sharing import MODES as MODES  # Released under this module too.
from vendors.nvidia.written import BYTES_FROM, Written, read_written, warnings_about

VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
CORE_POLICY_VARIABLE = "GPU_CORE_UTILIZATION_POLICY"
PRIORITY_VARIABLE = "CUDA_TASK_PRIORITY"
CORE_POLICIES = ("default", "force", "disable")
LIST_STRATEGIES = ("auto", "envvar", "volume-mounts", "cdi-annotations", "cdi-cri")

_SLICES = "hami.io/vgpu-mig-allocations"
_ALL_COMPUTE = 100 * MILLI_PER_CORE
_NO_CARDS = "void"  # In CDI mode, NVIDIA's runtime takes `none` for a device's name, and fails the container.
_PLUGINS_RESOURCES = ("nvidia.com/", "mig.das.com/", NvidiaSettings.fraction_resource)
_SELECTORS = Selectors(
    models="nvidia.com/use-gputype",
    not_models="nvidia.com/nouse-gputype",
    ids="nvidia.com/use-gpuuuid",
    not_ids="nvidia.com/nouse-gpuuuid",
    modes="nvidia.com/vgpu-mode",
)


def _description(settings: NvidiaSettings) -> Description:
    return Description(
        word=FAMILY,
        count=settings.count_resource,
        memory=Memory(settings.memory_resource, unit_mib=settings.memory_factor),
        cores=Cores(settings.cores_resource, default=settings.default_cores),
        devices=FromRegister("hami.io/node-nvidia-register", handshake="hami.io/node-handshake"),
        selectors=_SELECTORS,
        pod_keys=PodKeys.of("vgpu"),
    )


class Nvidia(DescribedFamily):
    peer_classes: Mapping[str, str] = claims.PEER_CLASSES
    unserved_classes: Mapping[str, str] = claims.UNSERVED_CLASSES

    def __init__(self, settings: NvidiaSettings | None = None) -> None:
        settings = settings or NvidiaSettings()
        if settings.fraction_resource == settings.count_resource:
            settings = replace(settings, fraction_resource="")
        super().__init__(_description(settings))
        self._settings = settings
        more_shares = {settings.percentage_resource, settings.priority_resource, KATALYST_MEMORY}
        self.names = self.names._replace(
            share_resources=self.names.share_resources | more_shares,
            fraction_resource=settings.fraction_resource,
            profile_prefixes=settings.profile_prefixes,
            aliases=settings.aliases,
            foreign_memory="slicewise.io/node-nvidia-foreign-memory",
            link_scores="hami.io/node-nvidia-score",
            topology="slicewise.io/node-nvidia-topology",
            partitions=_SLICES,
            existing_partitions="slicewise.io/node-nvidia-slices",
            other_system_annotations=frozenset({_SLICES}),
        )

    def complete(self, container: Container) -> Completion:
        settings = self._settings
        written = read_written(settings, container)
        completion = Completion(warnings=warnings_about(settings, container, written))
        if written.memory_was_bytes and written.memory:
            completion.resources[settings.memory_resource] = written.memory

        count = self._completed_count(written)
        if count and count != written.count:
            completion.resources[settings.count_resource] = count
        if count and written.implies_all_cores:
            completion.resources[settings.cores_resource] = 100

        priority = whole_number(container, settings.priority_resource)
        if count or written.parts:
            self._complete_with_cards(container, priority, completion)
        else:
            # No node advertises a share's resources, so the default scheduler would find none.
            completion.needs_scheduler = count == 0 and (written.sizes_a_share or bool(priority))
            self._hide_cards(container, completion)
        return completion

    def _completed_count(self, written: Written) -> int | None:
        if written.profiles:  # The kubelet calls our plugin for the count resource alone.
            return len(written.profiles)
        if written.count is None and written.sizes_a_share:
            return self._settings.default_count or None
        return written.count

    def _hide_cards(self, container: Container, completion: Completion) -> None:
        if self._asks_another_plugin(container):
            return
        if self._settings.overwrite_env:
            completion.env[VISIBLE_DEVICES] = _NO_CARDS
        elif not _sets_visible_devices(container):
            completion.env_under_runtime_class[VISIBLE_DEVICES] = _NO_CARDS  # CUDA's images say `all`.

    def _complete_with_cards(self, container: Container, priority: int | None, completion: Completion) -> None:
        settings = self._settings
        completion.needs_scheduler = True
        completion.runtime_class = settings.runtime_class
        if priority is not None:
            completion.env[PRIORITY_VARIABLE] = str(priority)
        if settings.core_policy != "default":
            completion.env[CORE_POLICY_VARIABLE] = settings.core_policy
        if _sets_visible_devices(container):
            # The kubelet lets the pod's own variable override the plugin's.
            completion.env[VISIBLE_DEVICES] = None
            completion.warnings.append(f"removed {VISIBLE_DEVICES}, which would override the chosen cards")

    def _asks_another_plugin(self, container: Container) -> bool:
        """Such a plugin hands its cards over in the variable that would hide them."""
        others = container.resources.limits.keys() - self.names.resources
        return any(name.startswith(_PLUGINS_RESOURCES) and device_count(container, name) for name in others)

    def request(self, container: Container, annotations: Mapping[str, str]) -> Request | None:
        if uncounted_profiles(container, self.names):
            return None
        written = read_written(self._settings, container)
        if not written.count and not written.parts:
            return None
        selector = _SELECTORS.read(annotations)
        same_numa = is_true(annotations.get("nvidia.com/numa-bind", ""))
        if not written.count:
            return Request(FAMILY, count=1, selector=selector, parts=written.parts or 0)
        if written.profiles:
            return Request(FAMILY, written.count, selector=selector, same_numa=same_numa, profiles=written.profiles)
        memory_mib = self._share_mib(written)
        return Request(
            family=FAMILY,
            count=written.count,
            memory_mib=memory_mib,
            memory_percent=0 if memory_mib else written.percent or 100,
            compute_milli=self._share_cores(written) * MILLI_PER_CORE,
            selector=selector,
            same_numa=same_numa,
        )

    def _share_mib(self, written: Written) -> int:
        """0 leaves it to the percentage."""
        if written.memory:
            return written.memory * self._settings.memory_factor
        return 0 if written.percent else self._settings.default_memory_mib

    def _share_cores(self, written: Written) -> int:
        if written.implies_all_cores:
            return 100
        cores = self._settings.default_cores if written.cores is None else written.cores
        return min(cores, 100)

    def offers(self, kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
        if kind.is_foreign:
            return offer_foreign_card(kind, request)
        if not _is_selected(kind, request.selector):
            return Refusal(Reason.CARD_TYPE)
        if kind.profiles and request.rule:
            return claims.offer_any_slice(kind, request)
        if kind.profiles and not request.parts:
            return offer_slices(kind, request)
        if unusable := self.why_unusable(kind):
            return Refusal(Reason.CARD_TYPE, detail=unusable)
        if request.profiles:
            return Refusal(Reason.CARD_TYPE, detail="slices need a card in MIG mode")
        if kind.profiles:
            return Refusal(Reason.CARD_TYPE, detail="its plugin offers no slice for this")
        if request.parts:
            return self._offer_parts(kind, request.parts)
        return (_offer_share(kind.capacity, request),)

    def claim_request(self, count: int, size: Size, *, is_partition: bool) -> Request:
        return claims.claim_request(count, size, is_partition=is_partition)

    def warning_about(self, config: Opaque) -> str:
        return claims.warning_about(config)

    def why_never_served(self, selector: str) -> str:
        return claims.why_never_served(selector)

    def devices_from_labels(self, labels: Mapping[str, str]) -> Sequence[Device]:
        """The labels are those of NVIDIA's GPU Feature Discovery, which writes a name's spaces as dashes."""
        count = whole_quantity(labels.get("nvidia.com/gpu.count", ""))
        memory_mib = whole_quantity(labels.get("nvidia.com/gpu.memory", ""))
        if not count or not memory_mib or count > MAX_DEVICES or memory_mib >= BYTES_FROM:
            return ()
        product = labels.get("nvidia.com/gpu.product", "")
        # Only the dashes within a name such as A100-SXM4-40GB are real, so selectors are offered both spellings.
        kind = self._settings.sharing.kind(f"{product} ({product.replace('-', ' ')})", memory_mib)
        return [Device(f"GPU-template-{index}", kind, index) for index in range(count)]

    def foreign_devices(self, node: Node) -> Sequence[Device]:
        return foreign_cards(node, self._settings.count_resource)

    def why_unusable(self, kind: Kind) -> str:
        mode = kind.mode or SHARED_MODE
        if kind.profiles or mode in (SHARED_MODE, MPS_MODE):
            return ""
        cure = "move this node to our device plugin first"
        if mode == MIG_MODE:
            return f"its MIG profiles are not known, as with HAMi's plugin before v2.10; {cure}"
        return f"cards in mode {quoted(mode)} are not supported; {cure}"

    def why_not_resizable(self, kind: Kind) -> str:
        if kind.profiles:
            return "a MIG slice has the size that the hardware gave it; create the pod again with another profile"
        if kind.mode == MPS_MODE:
            return "MPS fixes a client's limits when it starts; create the pod again"
        return ""

    def advice(self, request: Request, refusal: Refusal) -> str:
        if (refusal.others or refusal).reason is Reason.CARD_MEMORY and request.memory_percent == 100:
            memory = "memory" if request.rule else self._settings.memory_resource
            return f"leaving out {memory} asks for a whole card"
        return ""

    def _offer_parts(self, kind: Kind, parts: int) -> Sequence[Offer] | Refusal:
        resource, capacity = self._settings.fraction_resource, kind.capacity
        if not kind.parts:
            return Refusal(Reason.CARD_TYPE, detail=f"only a plugin with --vgpu serves {resource}")
        if parts > kind.parts:
            return Refusal(
                Reason.CARD_PARTS, parts, kind.parts, detail=f"all of a container's {resource} are of one card"
            )
        cores = min(capacity.cores * parts // kind.parts, 100)  # Assignments hold whole cores.
        cost = Amount(1, max(capacity.memory_mib * parts // kind.parts, 1), cores * MILLI_PER_CORE)
        return (Offer(cost, needs_idle=parts == kind.parts),)


def _is_selected(kind: Kind, selector: Selector) -> bool:
    mode = MIG_MODE if kind.profiles else kind.mode or SHARED_MODE
    has_allowed_mode = not selector.modes or mode in selector.modes
    return FAMILY in kind.model.upper() and selector.allows_model(kind.model) and has_allowed_mode


def _offer_share(capacity: Amount, request: Request) -> Offer:
    # At least 1: a limit of 0 MiB means "no limit" to the programs that read it.
    memory_mib = request.memory_mib or max(capacity.memory_mib * request.memory_percent // 100, 1)
    if request.compute_milli < _ALL_COMPUTE:
        return Offer(Amount(1, memory_mib, request.compute_milli))
    if request.memory_percent == 100:  # A whole card, however its cores are scaled.
        return Offer(Amount(1, memory_mib, min(_ALL_COMPUTE, capacity.compute_milli)), needs_idle=True)
    return Offer(Amount(1, memory_mib, _ALL_COMPUTE), needs_idle=capacity.compute_milli == _ALL_COMPUTE)


def _sets_visible_devices(container: Container) -> bool:
    return any(variable.name == VISIBLE_DEVICES for variable in container.env)
