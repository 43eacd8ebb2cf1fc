"""NVIDIA's description: resource names, annotation keys, and what a card offers. Loads no driver."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from protocol.devices import MILLI_PER_CORE, Amount, Device, Kind, Offer
from protocol.errors import InputError, quoted
from protocol.family import Completion, Names
from protocol.objects import Container
from protocol.quantity import whole_quantity
from protocol.refusals import Reason, Refusal
from protocol.register import MAX_DEVICES
from protocol.requests import Request, Selector
from protocol.text import INT32_MAX, comma_list, is_true
from vendors.nvidia.mig.profiles import DAS_PREFIX, MIG_MODE, NVIDIA_PREFIX, offer_slices, profile_of
from vendors.nvidia.sharing import FAMILY, MODES, SHARED_MODE, Sharing

VISIBLE_DEVICES = "NVIDIA_VISIBLE_DEVICES"
CORE_POLICY_VARIABLE = "GPU_CORE_UTILIZATION_POLICY"
PRIORITY_VARIABLE = "CUDA_TASK_PRIORITY"
CORE_POLICIES = ("default", "force", "disable")
LIST_STRATEGIES = ("envvar", "volume-mounts", "cdi-annotations", "cdi-cri")

_SLICES = "hami.io/vgpu-mig-allocations"
_ALL_COMPUTE = 100 * MILLI_PER_CORE
_BYTES_FROM = 1_000_000  # No card has this many MiB, and no program fits in fewer bytes.
_SUSPICIOUSLY_FEW_MIB = 100


@dataclass(frozen=True)
class NvidiaSettings:
    count_resource: str = "nvidia.com/gpu"
    memory_resource: str = "nvidia.com/gpumem"
    percentage_resource: str = "nvidia.com/gpumem-percentage"
    cores_resource: str = "nvidia.com/gpucores"
    priority_resource: str = "nvidia.com/priority"
    default_memory_mib: int = 0
    default_cores: int = 0
    default_count: int = 1
    memory_factor: int = 1
    overwrite_env: bool = False
    core_policy: str = "default"
    runtime_class: str = ""
    sharing: Sharing = field(default_factory=Sharing)
    """What the plugin of a node that does not exist yet will use."""
    fraction_resource: str = "k8s.amazonaws.com/vgpu"
    serves_mig_names: bool = True
    """Else `nvidia.com/mig-*` is another plugin's."""


@dataclass(frozen=True)
class _Written:
    """A container's values as its author wrote them, with byte quantities converted. None means absent."""

    count: int | None
    memory: int | None
    memory_was_bytes: bool
    percent: int | None
    cores: int | None
    parts: int | None
    profiles: tuple[str, ...]

    @property
    def sizes_a_share(self) -> bool:
        return (self.memory, self.percent, self.cores) != (None, None, None)

    @property
    def implies_all_cores(self) -> bool:
        return self.cores is None and not self.profiles and (self.percent == 100 or self.memory is self.percent is None)


class Nvidia:
    def __init__(self, settings: NvidiaSettings | None = None) -> None:
        settings = settings or NvidiaSettings()
        if settings.fraction_resource == settings.count_resource:
            settings = replace(settings, fraction_resource="")
        self._settings = settings
        shares = (settings.memory_resource, settings.percentage_resource, settings.cores_resource)
        self.names = Names(
            family=FAMILY,
            count_resource=settings.count_resource,
            share_resources=frozenset({*shares, settings.priority_resource}),
            memory_resource=settings.memory_resource,
            cores_resource=settings.cores_resource,
            memory_unit_mib=settings.memory_factor,
            foreign_memory="slicewise.io/node-nvidia-foreign-memory",
            link_scores="hami.io/node-nvidia-score",
            register="hami.io/node-nvidia-register",
            handshake="hami.io/node-handshake",
            allocated="hami.io/vgpu-devices-allocated",
            to_allocate="hami.io/vgpu-devices-to-allocate",
            other_system_annotations=frozenset({_SLICES}),
            fraction_resource=settings.fraction_resource,
            profile_prefixes=(DAS_PREFIX, NVIDIA_PREFIX) if settings.serves_mig_names else (DAS_PREFIX,),
            partitions=_SLICES,
            existing_partitions="slicewise.io/node-nvidia-slices",
        )

    def complete(self, container: Container) -> Completion:
        settings = self._settings
        written = self._read(container)
        completion = Completion(warnings=self._warnings(container, written))
        if (priority := self._whole(container, settings.priority_resource)) is not None:
            completion.env[PRIORITY_VARIABLE] = str(priority)
        if settings.core_policy != "default":
            completion.env[CORE_POLICY_VARIABLE] = settings.core_policy
        if written.memory_was_bytes and written.memory:
            completion.resources[settings.memory_resource] = written.memory

        count = written.count
        if count is None and written.profiles:  # The kubelet calls our plugin for this resource alone.
            count = completion.resources[settings.count_resource] = len(written.profiles)
        if count is None and written.sizes_a_share and settings.default_count:
            count = completion.resources[settings.count_resource] = settings.default_count
        if count is not None or written.parts:
            completion.needs_scheduler = True
            completion.runtime_class = settings.runtime_class
        if count and written.implies_all_cores:
            completion.resources[settings.cores_resource] = 100

        gets_cards = count or written.parts
        if gets_cards and any(variable.name == VISIBLE_DEVICES for variable in container.env):
            # The kubelet lets the pod's own variable override the plugin's.
            completion.env[VISIBLE_DEVICES] = None
            completion.warnings.append(f"removed {VISIBLE_DEVICES}, which would override the chosen cards")
        elif not gets_cards and settings.overwrite_env:
            completion.env[VISIBLE_DEVICES] = "none"
        return completion

    def request(self, container: Container, annotations: Mapping[str, str]) -> Request | None:
        settings = self._settings
        written = self._read(container)
        if written.profiles and not written.count:
            cure = f"add {settings.count_resource}: {len(written.profiles)}, as the webhook would have"
            raise InputError(f"container {quoted(container.name)} asks for slices, but missed the webhook; {cure}")
        if not written.count and not written.parts:
            return None
        selector = Selector(
            models=comma_list(annotations.get("nvidia.com/use-gputype", "")),
            not_models=comma_list(annotations.get("nvidia.com/nouse-gputype", "")),
            ids=frozenset(comma_list(annotations.get("nvidia.com/use-gpuuuid", ""))),
            not_ids=frozenset(comma_list(annotations.get("nvidia.com/nouse-gpuuuid", ""))),
            modes=annotations.get("nvidia.com/vgpu-mode", "").strip(),
        )
        same_numa = is_true(annotations.get("nvidia.com/numa-bind", ""))
        if not written.count:
            return Request(FAMILY, count=1, selector=selector, parts=written.parts or 0)
        if written.profiles:
            return Request(FAMILY, written.count, selector=selector, same_numa=same_numa, profiles=written.profiles)
        memory_mib = (written.memory or 0) * settings.memory_factor
        if not memory_mib and not written.percent:
            memory_mib = settings.default_memory_mib
        unstated_cores = 100 if written.implies_all_cores else settings.default_cores
        cores = unstated_cores if written.cores is None else written.cores
        return Request(
            family=FAMILY,
            count=written.count,
            memory_mib=memory_mib,
            memory_percent=0 if memory_mib else written.percent or 100,
            compute_milli=min(cores, 100) * MILLI_PER_CORE,
            selector=selector,
            same_numa=same_numa,
        )

    def offers(self, kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
        mode = MIG_MODE if kind.profiles else kind.mode or SHARED_MODE
        selector = request.selector
        allowed = selector.allows_model(kind.model) and (not selector.modes or mode in selector.modes)
        if not allowed or FAMILY not in kind.model.upper():
            return Refusal(Reason.CARD_TYPE)
        if kind.profiles and not request.parts:
            return offer_slices(kind, request)
        if request.profiles:
            return Refusal(Reason.CARD_TYPE, detail="slices need a card in MIG mode")
        if mode == MIG_MODE:
            detail = "its plugin offers no slice for this" if kind.profiles else "its MIG profiles are not known"
            return Refusal(Reason.CARD_TYPE, detail=detail)
        if mode not in MODES:
            return Refusal(Reason.CARD_TYPE, detail=f"cards in mode {quoted(mode)} are not supported")

        if request.parts:
            return self._offer_parts(kind, request.parts)

        capacity = kind.capacity
        # At least 1: a limit of 0 MiB means "no limit" to the programs that read it.
        memory_mib = request.memory_mib or max(capacity.memory_mib * request.memory_percent // 100, 1)
        if request.compute_milli < _ALL_COMPUTE:
            return (Offer(Amount(1, memory_mib, request.compute_milli)),)
        if request.memory_percent == 100:  # A whole card, however its cores are scaled.
            return (Offer(Amount(1, memory_mib, min(_ALL_COMPUTE, capacity.compute_milli)), needs_idle=True),)
        return (Offer(Amount(1, memory_mib, _ALL_COMPUTE), needs_idle=capacity.compute_milli == _ALL_COMPUTE),)

    def devices_from_labels(self, labels: Mapping[str, str]) -> Sequence[Device]:
        """The labels are those of NVIDIA's GPU Feature Discovery, which writes a name's spaces as dashes."""
        count, memory_mib = (whole_quantity(labels.get(f"nvidia.com/gpu.{key}", "")) for key in ("count", "memory"))
        if not count or not memory_mib or count > MAX_DEVICES or memory_mib >= _BYTES_FROM:
            return ()
        product = labels.get("nvidia.com/gpu.product", "")
        # Only the dashes within a name such as A100-SXM4-40GB are real, so selectors are offered both spellings.
        kind = self._settings.sharing.kind(f"{product} ({product.replace('-', ' ')})", memory_mib)
        return [Device(f"GPU-template-{index}", kind, index) for index in range(count)]

    def advice(self, request: Request, refusal: Refusal) -> str:
        if (refusal.others or refusal).reason is Reason.CARD_MEMORY and request.memory_percent == 100:
            return f"leaving out {self._settings.memory_resource} asks for a whole card"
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

    def _read(self, container: Container) -> _Written:
        settings = self._settings
        memory, was_bytes = self._memory(container)
        written = _Written(
            count=self._whole(container, settings.count_resource),
            memory=memory,
            memory_was_bytes=was_bytes,
            percent=self._whole(container, settings.percentage_resource, most=100),
            cores=self._whole(container, settings.cores_resource),
            parts=self._whole(container, settings.fraction_resource),
            profiles=self._profiles(container),
        )
        if (slices := len(written.profiles)) and (
            written.sizes_a_share or written.parts or written.count not in (None, slices)
        ):
            raise InputError(
                f"container {quoted(container.name)} asks for MIG slices by profile, which says all; "
                f"leave out {settings.count_resource} and its memory and cores"
            )
        if written.parts and (written.count or written.sizes_a_share):
            rule = f"it sizes the share by itself, so leave out {settings.count_resource} and its memory and cores"
            raise _invalid(container, settings.fraction_resource, rule)
        return written

    def _profiles(self, container: Container) -> tuple[str, ...]:
        profiles: list[str] = []
        for resource in container.resources.requests | container.resources.limits:
            if resource.startswith(self.names.profile_prefixes):
                if (profile := profile_of(resource.removeprefix(DAS_PREFIX).removeprefix(NVIDIA_PREFIX))) is None:
                    raise InputError(f"{quoted(resource)} names no MIG profile; write it like {NVIDIA_PREFIX}1g.5gb")
                profiles += [profile] * (self._whole(container, resource, most=MAX_DEVICES) or 0)
        return tuple(sorted(profiles, reverse=True))

    def _memory(self, container: Container) -> tuple[int | None, bool]:
        resource, factor = self._settings.memory_resource, self._settings.memory_factor
        value = container.quantity(resource)
        if value is None:
            return None, False
        number = whole_quantity(value)
        if number is None or str(value).endswith("m"):
            hint = f"; the suffix m means thousandths, so write {str(value)[:-1]}" if _is_milli(value) else ""
            raise _invalid(container, resource, f"must be a whole number of MiB, such as 4096{hint}")
        is_bytes = number >= _BYTES_FROM
        if is_bytes:
            number = math.ceil(number / (2**20 * factor)) if number < 2**62 else INT32_MAX
        if number >= _BYTES_FROM or number * factor > INT32_MAX:
            raise _invalid(container, resource, "is more than any card has; write the MiB per card, such as 4096")
        return number, is_bytes

    @staticmethod
    def _whole(container: Container, resource: str, *, most: int = INT32_MAX) -> int | None:
        value = container.quantity(resource)
        if value is None:
            return None
        number = whole_quantity(value)
        if number is None or number > most:
            raise _invalid(container, resource, f"must be an integer between 0 and {most}")
        return number

    def _warnings(self, container: Container, written: _Written) -> list[str]:
        settings = self._settings
        memory_mib = (written.memory or 0) * settings.memory_factor
        warnings = []
        if written.memory_was_bytes:
            value = container.quantity(settings.memory_resource)
            warnings.append(
                f"{settings.memory_resource} {value} was read as bytes and rewritten as {written.memory} "
                f"({memory_mib} MiB)"
            )
        elif 0 < memory_mib < _SUSPICIOUSLY_FEW_MIB:
            warnings.append(f"{settings.memory_resource} is only {memory_mib} MiB; note that 3000m means 3, not 3000")
        if written.cores and written.cores > 100:
            warnings.append(f"{settings.cores_resource} {written.cores} counts as 100: it is a percentage of each card")
        if written.sizes_a_share and not (settings.default_count if written.count is None else written.count):
            warnings.append(f"it gets no GPU, because {settings.count_resource} is missing or 0")
        return warnings


def _is_milli(value: object) -> bool:
    return isinstance(value, str) and value.endswith("m") and value[:-1].isdigit() and len(value) < 12


def _invalid(container: Container, resource: str, rule: str) -> InputError:
    value = quoted(container.quantity(resource))[1:-1]
    return InputError(f"invalid {resource} value {value} in container {quoted(container.name)[1:-1]}: {rule}")
