"""A container's NVIDIA resources as its author wrote them: read, checked, and warned about. Raises InputError."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from fractions import Fraction

from protocol.codecs.register import MAX_DEVICES
from protocol.errors import InputError, quoted
from protocol.objects import Container
from protocol.quantity import Quantity, parse_quantity, whole_quantity
from protocol.resources import invalid_value, whole_number
from protocol.text import INT32_MAX
from vendors.nvidia.mig.profiles import DAS_PREFIX, NVIDIA_PREFIX, profile_of
from vendors.nvidia.settings import KATALYST_MEMORY, NvidiaSettings

BYTES_FROM = 1_000_000  # No card has this many MiB, and no program fits in fewer bytes.

_SUSPICIOUSLY_FEW_MIB = 100


@dataclass(frozen=True)
class Written:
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
        return bool(self.memory or self.percent or self.cores)

    @property
    def implies_all_cores(self) -> bool:
        names_no_memory = self.memory is None and self.percent is None
        takes_all_memory = self.percent == 100 or names_no_memory
        return takes_all_memory and self.cores is None and not self.profiles


def read_written(settings: NvidiaSettings, container: Container) -> Written:
    memory, was_bytes = _memory(settings, container)
    written = Written(
        count=_count(settings, container),
        memory=memory,
        memory_was_bytes=was_bytes,
        percent=whole_number(container, settings.percentage_resource, most=100),
        cores=whole_number(container, settings.cores_resource),
        parts=whole_number(container, settings.fraction_resource),
        profiles=_profiles(settings, container),
    )
    if total := whole_number(container, KATALYST_MEMORY, most=2**62):
        written = _with_total_memory(settings, container, written, total)
    _check_one_way_of_asking(settings, container, written)
    return written


def _count(settings: NvidiaSettings, container: Container) -> int | None:
    resource = settings.count_resource
    try:
        return whole_number(container, resource)
    except InputError as error:
        part = _part_of_a_card(container.quantity(resource))
        if part is None:
            raise
        cure = f"for a part of a card, write {resource}: 1 and {settings.percentage_resource}: {math.ceil(100 * part)}"
        raise InputError(f"{error}; {cure}") from None


def _part_of_a_card(value: Quantity | None) -> Fraction | None:
    with suppress(InputError):
        if 0 < (part := parse_quantity(value or 0)) < 1:
            return part
    return None


def _check_one_way_of_asking(settings: NvidiaSettings, container: Container, written: Written) -> None:
    has_other_count = written.count not in (None, 0, len(written.profiles))
    if written.profiles and (written.sizes_a_share or written.parts or has_other_count):
        raise InputError(
            f"container {quoted(container.name)} asks for MIG slices by profile, which says all; "
            f"leave out {settings.count_resource} and its memory and cores"
        )
    if written.parts and (written.count or written.sizes_a_share):
        rule = f"it sizes the share by itself, so leave out {settings.count_resource} and its memory and cores"
        raise invalid_value(container, settings.fraction_resource, rule)


def _with_total_memory(settings: NvidiaSettings, container: Container, written: Written, total: int) -> Written:
    """Katalyst's resource is split evenly over the cards."""
    if written.memory is not None or written.percent is not None:
        raise invalid_value(container, KATALYST_MEMORY, "the memory is asked for twice; leave one resource out")
    cards = written.count or settings.default_count or 1
    units = settings.katalyst_units
    mib_if_bytes = math.ceil(total / cards / 2**20)
    if total >= BYTES_FROM and mib_if_bytes < BYTES_FROM:
        return replace(written, memory=math.ceil(mib_if_bytes / settings.memory_factor))
    if total > units * cards:
        raise invalid_value(
            container, KATALYST_MEMORY, f"a card has {units}, so ask for more {settings.count_resource}"
        )
    return replace(written, percent=math.ceil(100 * total / (units * cards)))


def _profiles(settings: NvidiaSettings, container: Container) -> tuple[str, ...]:
    profiles: list[str] = []
    for resource in container.resources.requests | container.resources.limits:
        if resource.startswith(settings.profile_prefixes):
            profile = profile_of(resource.removeprefix(DAS_PREFIX).removeprefix(NVIDIA_PREFIX))
            if profile is None:
                raise InputError(f"{quoted(resource)} names no MIG profile; write it like {NVIDIA_PREFIX}1g.5gb")
            profiles += [profile] * (whole_number(container, resource, most=MAX_DEVICES) or 0)
    return tuple(sorted(profiles, reverse=True))


def _memory(settings: NvidiaSettings, container: Container) -> tuple[int | None, bool]:
    resource, factor = settings.memory_resource, settings.memory_factor
    value = container.quantity(resource)
    if value is None:
        return None, False
    number = whole_quantity(value)
    if number is None or str(value).endswith("m"):
        hint = f"; the suffix m means thousandths, so write {str(value)[:-1]}" if _is_milli(value) else ""
        raise invalid_value(container, resource, f"must be a whole number of MiB, such as 4096{hint}")
    is_bytes = number >= BYTES_FROM
    if is_bytes:
        number = math.ceil(number / (2**20 * factor)) if number < 2**62 else INT32_MAX
    if number >= BYTES_FROM or number * factor > INT32_MAX:
        raise invalid_value(container, resource, "is more than any card has; write the MiB per card, such as 4096")
    return number, is_bytes


def warnings_about(settings: NvidiaSettings, container: Container, written: Written) -> list[str]:
    memory_mib = (written.memory or 0) * settings.memory_factor
    warnings = []
    if written.memory_was_bytes:
        value = container.quantity(settings.memory_resource)
        warnings.append(
            f"{settings.memory_resource} {value} was read as bytes and rewritten as {written.memory} ({memory_mib} MiB)"
        )
    elif 0 < memory_mib < _SUSPICIOUSLY_FEW_MIB:
        warnings.append(
            f"{settings.memory_resource} is only {memory_mib} MiB; for {memory_mib} GiB write {memory_mib}Gi, "
            "and note that 3000m means 3, not 3000"
        )
    if written.cores and written.cores > 100:
        warnings.append(f"{settings.cores_resource} {written.cores} counts as 100: it is a percentage of each card")
    count = settings.default_count if written.count is None else written.count
    if written.sizes_a_share and not count:
        warnings.append(f"it gets no GPU, because {settings.count_resource} is missing or 0")
    return warnings


def _is_milli(value: object) -> bool:
    return isinstance(value, str) and value.endswith("m") and value[:-1].isdigit() and len(value) < 12
