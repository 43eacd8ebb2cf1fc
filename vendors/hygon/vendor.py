"""Hygon, as data. Its plugins come in two generations, which differ only in one letter of every name."""

from vendors.common.description import Cores, Description, FromRegister, Memory, Selectors
from vendors.common.flags import between
from vendors.common.optional import OptionalVendor, Setting, Values
from vendors.common.third_party import Sample, ThirdPartyFamily

_PARTS = ("Count", "Memory", "Core")


def _usual_names(stem: str) -> list[str]:
    return [f"hygon.com/{stem}{ending}" for ending in ("num", "mem", "cores")]


def _family(stem: str, count: str, memory: str, cores: str, *, unit_mib: int) -> ThirdPartyFamily:
    description = Description(
        word=stem.upper(),
        count=count,
        memory=Memory(memory, unit_mib),
        cores=Cores(cores, default=100),
        devices=FromRegister(f"hami.io/node-{stem}-register", handshake=f"hami.io/node-handshake-{stem}"),
        selectors=Selectors(
            models=f"hygon.com/use-{stem}type",
            not_models=f"hygon.com/nouse-{stem}type",
            ids="hygon.com/use-gpuuuid",
            not_ids="hygon.com/nouse-gpuuuid",
        ),
    )
    return ThirdPartyFamily(description, Sample(f"{stem.upper()}-K100_AI", 4, 65520, as_text=True))


def _families(values: Values) -> list[ThirdPartyFamily]:
    older = [values[f"resource{part}Name"] for part in _PARTS]
    newer = [values[f"hcuResource{part}Name"] for part in _PARTS]
    if "hcu" in older[0]:  # A device config of v2.11, which has the same keys as before.
        older, newer = _usual_names("dcu"), older
    names_by_stem = {"dcu": older, "hcu": newer} if set(older).isdisjoint(newer) else {"hcu": newer}
    return [_family(stem, *names, unit_mib=values["memoryFactor"] or 1) for stem, names in names_by_stem.items()]


def _name_settings(stem: str, key_start: str, *more_values: str) -> list[Setting]:
    flags = (f"--{stem}-name", f"--{stem}-memory", f"--{stem}-cores")
    texts = (f"the number of {stem.upper()}s", "the memory of each", "the percentage of each one's compute")
    settings = []
    for part, flag, default, text, ending in zip(
        _PARTS, flags, _usual_names(stem), texts, ("Name", "Mem", "Cores"), strict=True
    ):
        values = (f"{stem}Resource{ending}", *(value.format(part) for value in more_values))
        settings.append(Setting(f"{key_start}{part}Name", flag, default, text, values=values))
    return settings


VENDOR = OptionalVendor(
    name="hygon",
    title="Hygon",
    build=_families,
    settings=(
        *_name_settings("dcu", "resource"),
        *_name_settings("hcu", "hcuResource", "devices.hygon.resource{}Name"),
        Setting("memoryFactor", "--dcu-memory-factor", "1", "MiB per unit of memory", between(0, 999_999)),
    ),
)
