"""The chips, as the device config lists them, and those that need no config."""

from typing import Annotated

from msgspec import Meta

from vendors.common.description import MOST_MIB
from vendors.common.optional import RESOURCE_PATTERN, WORD_PATTERN, Entry

_Mib = Annotated[int, Meta(ge=1, le=MOST_MIB)]
_Resource = Annotated[str, Meta(pattern=RESOURCE_PATTERN)]


class Template(Entry, frozen=True):
    name: str
    memory: _Mib


class Chip(Entry, frozen=True):
    """Its other keys are for the plugin."""

    common_word: Annotated[str, Meta(pattern=WORD_PATTERN)]
    resource_name: Annotated[str, Meta(pattern=RESOURCE_PATTERN, min_length=1)]
    resource_memory_name: Annotated[str, Meta(pattern=RESOURCE_PATTERN, min_length=1)]
    memory_allocatable: _Mib
    resource_core_name: _Resource = ""
    memory_capacity: Annotated[int, Meta(ge=0, le=MOST_MIB)] = 0
    memory_factor: Annotated[int, Meta(ge=0, le=MOST_MIB)] = 1
    ai_core: Annotated[int, Meta(ge=0, le=9999)] = 0
    runtime_class_name: str = ""
    overwrite_env: bool = False
    super_pod: bool = False
    templates: tuple[Template, ...] = ()


def usual_chip(word: str, memory_mib: int, ai_core: int, templates: dict[str, int], capacity_mib: int = 0) -> Chip:
    resource = f"huawei.com/{word}"
    return Chip(
        common_word=word,
        resource_name=resource,
        resource_memory_name=f"{resource}-memory",
        resource_core_name=f"{resource}-core",
        memory_allocatable=memory_mib,
        memory_capacity=capacity_mib,
        ai_core=ai_core,
        super_pod=word == IN_PAIRS,
        templates=tuple(Template(name, mib) for name, mib in templates.items()),
    )


IN_PAIRS = "Ascend910C"
"""Each of its cards has two NPUs."""

_OF_64_GIB = {"vir05_1c_16g": 16384, "vir10_3c_32g": 32768}

USUAL_CHIPS = (
    usual_chip("Ascend910A", 32768, 30, {"vir02": 2184, "vir04": 4369, "vir08": 8738, "vir16": 17476}),
    usual_chip("Ascend910B2", 65536, 24, {"vir03_1c_8g": 8192, "vir06_1c_16g": 16384, "vir12_3c_32g": 32768}),
    usual_chip("Ascend910B3", 65536, 20, _OF_64_GIB),
    usual_chip("Ascend910B4-1", 65536, 20, _OF_64_GIB),
    usual_chip("Ascend910B4", 32768, 20, {"vir05_1c_8g": 8192, "vir10_3c_16g": 16384}),
    usual_chip("Ascend310P", 21527, 8, {"vir01": 3072, "vir02": 6144, "vir04": 12288}, capacity_mib=24576),
    usual_chip(IN_PAIRS, 65536, 20, _OF_64_GIB),
)
