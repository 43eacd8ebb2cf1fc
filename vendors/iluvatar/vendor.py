"""Iluvatar: a family for each chip. A container of several cards has all their cores."""

from typing import Annotated

from msgspec import Meta

from protocol.family import Completion, Figures
from protocol.objects import Container
from protocol.requests import Request
from protocol.resources import device_count
from vendors.common.description import ALL_CORES, Cores, Description, FromRegister, Memory, PodKeys, Selectors
from vendors.common.optional import LIST_KEY, RESOURCE_PATTERN, WORD_PATTERN, Entry, OptionalVendor, Setting, entries_of
from vendors.common.third_party import Sample, ThirdPartyFamily

_NAME_VARIABLE = "SOL_CONTINER_NAME"  # Its plugin spells it so.
_USUAL_WORDS = ("MR-V100", "MR-V50", "BI-V150", "BI-V100")

_Resource = Annotated[str, Meta(pattern=RESOURCE_PATTERN, min_length=1)]


class Chip(Entry, frozen=True):
    common_word: Annotated[str, Meta(pattern=WORD_PATTERN)]
    resource_count_name: _Resource
    resource_memory_name: _Resource
    resource_core_name: _Resource


class Iluvatar(ThirdPartyFamily):
    def __init__(self, chip: Chip) -> None:
        word = chip.common_word
        description = Description(
            word=word,
            count=chip.resource_count_name,
            memory=Memory(chip.resource_memory_name, unit_mib=256),
            cores=Cores(chip.resource_core_name),
            devices=FromRegister(f"hami.io/node-{word}-register", handshake=f"hami.io/node-handshake-{word}"),
            selectors=Selectors(ids=f"hami.io/use-{word}-uuid", not_ids=f"hami.io/no-use-{word}-uuid"),
            pod_keys=PodKeys.of(word),
        )
        super().__init__(description, Sample(slots=10, as_text=True))

    def complete(self, container: Container) -> Completion:
        completion = super().complete(container)
        count, cores_resource = device_count(container, self.names.count_resource), self.names.cores_resource
        if count and not any(variable.name == _NAME_VARIABLE for variable in container.env):
            completion.env[_NAME_VARIABLE] = container.name
        stated_cores = device_count(container, cores_resource)
        if count > 1 and stated_cores != count * ALL_CORES:
            completion.resources[cores_resource] = count * ALL_CORES
            if stated_cores:
                completion.warnings.append(f"{cores_resource} was raised: several cards come with all their cores")
        return completion

    def figures(self, request: Request) -> Figures:
        return Figures(cores=() if request.count > 1 else None)

    def _cores(self, container: Container) -> int:
        return ALL_CORES if device_count(container, self.names.count_resource) > 1 else super()._cores(container)


def _usual_chip(word: str) -> Chip:
    return Chip(word, f"iluvatar.ai/{word}-vgpu", f"iluvatar.ai/{word}.vMem", f"iluvatar.ai/{word}.vCore")


VENDOR = OptionalVendor(
    name="iluvatar",
    title="Iluvatar",
    section="iluvatars",
    switch="--enable-iluvatar",
    build=lambda values: [Iluvatar(chip) for chip in values[LIST_KEY] or map(_usual_chip, _USUAL_WORDS)],
    any_entry=lambda word: Iluvatar(_usual_chip(word)),
    settings=(
        Setting(LIST_KEY, "--iluvatar-chips", None, "the chips, as JSON, in place of the usual ones", entries_of(Chip)),
    ),
)
