"""Ascend, as the catalog lists it: a family for each chip."""

from msgspec import structs

from protocol.text import parse_bool
from vendors.ascend.chips import IN_PAIRS, USUAL_CHIPS, Chip, usual_chip
from vendors.ascend.family import Ascend, PairedAscend
from vendors.common.optional import LIST_KEY, OptionalVendor, Setting, Values, entries_of


def _families(values: Values) -> list[Ascend]:
    chips: tuple[Chip, ...] = values[LIST_KEY] or USUAL_CHIPS
    hides = values["overwriteEnv"] or any(chip.overwrite_env for chip in chips)
    count_resources = frozenset(chip.resource_name for chip in chips)
    families = []
    for chip in chips:
        family = PairedAscend if chip.common_word == IN_PAIRS else Ascend
        families.append(
            family(
                structs.replace(chip, runtime_class_name=chip.runtime_class_name or values["runtimeClassName"]),
                nodes_are_soft=values["hamiVnpuCore"],
                hides_unless=count_resources if hides and chip is chips[0] else frozenset(),  # Once is enough.
            )
        )
    return families


VENDOR = OptionalVendor(
    name="ascend",
    title="Ascend",
    section="vnpus",
    switch="--enable-ascend",
    build=_families,
    any_entry=lambda word: Ascend(usual_chip(word, 1, 0, {})),
    settings=(
        Setting(LIST_KEY, "--ascend-chips", None, "the chips, as JSON, in place of the usual ones", entries_of(Chip)),
        Setting("hamiVnpuCore", "--ascend-vnpu-core", "false", "nodes share in software unless they say", parse_bool),
        Setting("runtimeClassName", "--ascend-runtime-class-name", "", "given to pods that have none", str),
        Setting(
            "overwriteEnv",
            "--ascend-overwrite-env",
            "false",
            "hide the NPUs from containers that ask for none",
            parse_bool,
            values=("scheduler.overwriteEnv",),
        ),
    ),
)
