"""A family as an entry of `deviceFamilies`. Describing one turns it on."""

from typing import Annotated

from msgspec import Meta

from vendors.common.description import (
    ALL_CORES,
    MOST_MIB,
    Cores,
    Description,
    FromCapacity,
    FromRegister,
    Memory,
    PodKeys,
    Selectors,
)
from vendors.common.optional import (
    KEY_PATTERN,
    LIST_KEY,
    RESOURCE_PATTERN,
    WORD_PATTERN,
    Entry,
    OptionalVendor,
    Setting,
    entries_of,
)
from vendors.common.third_party import ThirdPartyFamily

_Key = Annotated[str, Meta(pattern=KEY_PATTERN)]
_Resource = Annotated[str, Meta(pattern=RESOURCE_PATTERN)]


class FamilyEntry(Entry, frozen=True, forbid_unknown_fields=True):
    common_word: Annotated[str, Meta(pattern=WORD_PATTERN)]
    resource_count_name: Annotated[str, Meta(pattern=RESOURCE_PATTERN, min_length=1)]
    resource_memory_name: _Resource = ""
    memory_factor: Annotated[int, Meta(ge=1, le=MOST_MIB)] = 1
    resource_core_name: _Resource = ""
    default_cores: Annotated[int, Meta(ge=0, le=ALL_CORES)] = 0
    whole_devices: bool = False

    register_annotation: _Key = ""
    handshake_annotation: _Key = ""
    link_group: str = ""
    device_id: str = ""
    device_slots: Annotated[int, Meta(ge=1, le=1000)] = 1
    device_memory: Annotated[int, Meta(ge=0, le=MOST_MIB)] = 0
    device_cores: Annotated[int, Meta(ge=0, le=9999)] = 0

    use_type_annotation: _Key = ""
    no_use_type_annotation: _Key = ""
    use_uuid_annotation: _Key = ""
    no_use_uuid_annotation: _Key = ""
    annotation_stem: Annotated[str, Meta(pattern=WORD_PATTERN)] | None = None
    node_lock: bool = True

    def __post_init__(self) -> None:
        if bool(self.register_annotation) == bool(self.device_id):
            raise ValueError("give either registerAnnotation, or deviceId for devices that follow from the capacity")
        resources = [
            name for name in (self.resource_count_name, self.resource_memory_name, self.resource_core_name) if name
        ]
        if len(set(resources)) < len(resources):
            raise ValueError("its resources must have different names")
        if self.whole_devices and len(resources) > 1:
            raise ValueError("with wholeDevices, a pod cannot ask for memory or cores; leave those resources out")
        if self.device_id:
            self._check_made_up_devices()
        elif self.device_memory or self.device_slots != 1:
            raise ValueError("deviceMemory and deviceSlots come from the register; leave them out")

    def _check_made_up_devices(self) -> None:
        rest = self.device_id.replace("{node}", "").replace("{index}", "")
        if "{node}" not in self.device_id or "{index}" not in self.device_id or set(rest) & set("{},:;[ "):
            raise ValueError("write deviceId like {node}-acme-{index}, with no comma, colon, semicolon or space")
        if self.resource_memory_name and not self.device_memory:
            raise ValueError("resourceMemoryName needs deviceMemory, the MiB of each device")
        if self.handshake_annotation or self.link_group:
            raise ValueError("handshakeAnnotation and linkGroup need registerAnnotation")


def description_of(entry: FamilyEntry) -> Description:
    devices: FromRegister | FromCapacity
    if entry.device_id:
        devices = FromCapacity(
            entry.device_id, entry.device_slots, entry.device_memory, entry.device_cores or ALL_CORES
        )
    else:
        devices = FromRegister(
            entry.register_annotation, entry.handshake_annotation, entry.device_cores, entry.link_group
        )
    return Description(
        word=entry.common_word,
        count=entry.resource_count_name,
        devices=devices,
        memory=Memory(entry.resource_memory_name, entry.memory_factor) if entry.resource_memory_name else None,
        cores=Cores(entry.resource_core_name, entry.default_cores) if entry.resource_core_name else None,
        whole_devices=entry.whole_devices,
        selectors=Selectors(
            models=entry.use_type_annotation,
            not_models=entry.no_use_type_annotation,
            ids=entry.use_uuid_annotation,
            not_ids=entry.no_use_uuid_annotation,
        ),
        pod_keys=PodKeys.of(entry.annotation_stem or entry.common_word),
        lock=Description.lock if entry.node_lock else None,
    )


VENDOR = OptionalVendor(
    name="deviceFamilies",
    title="Your own",
    is_always_on=True,
    build=lambda values: [ThirdPartyFamily(description_of(entry)) for entry in values[LIST_KEY] or ()],
    any_entry=lambda word: ThirdPartyFamily(description_of(FamilyEntry(word, "", register_annotation="any"))),
    settings=(
        Setting(
            LIST_KEY, "--device-families", None, "more families, as JSON", entries_of(FamilyEntry), ("deviceFamilies",)
        ),
    ),
)
