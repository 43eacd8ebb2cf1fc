"""Enflame, as the catalog lists it. Its whole cards are data."""

from vendors.common.description import Description, FromCapacity, PodKeys
from vendors.common.optional import OptionalVendor, Setting, Values
from vendors.common.third_party import ThirdPartyFamily
from vendors.enflame.drs import EnflameDrs


def _families(values: Values) -> list[ThirdPartyFamily]:
    whole_cards = Description(
        word="GCU",
        count=values["resourceNameGCU"],
        devices=FromCapacity("{node}-GCU-{index}", memory_mib=100, cores=100),  # As HAMi writes them.
        whole_devices=True,
        pod_keys=PodKeys.of("enflame-gcu"),
        lock=None,
    )
    return [ThirdPartyFamily(whole_cards), EnflameDrs(values)]


VENDOR = OptionalVendor(
    name="enflame",
    title="Enflame",
    build=_families,
    inert_flags=("--enflame-vgcu-legacy-resource-name", "--enflame-vgcu-percentage-resource-name"),
    settings=(
        Setting("resourceNameGCU", "--enflame-gcu-resource-name", "enflame.com/gcu", "the number of whole cards"),
        Setting(
            "resourceNameDRSGCU",
            "--enflame-drs-gcu-resource-name --enflame-vgcu-resource-name",
            "enflame.com/drs-gcu",
            "the size of a slice",
            values=("enflameResourceNameDRSGCU",),
        ),
        Setting(
            "resourceNameGCUMemory",
            "--enflame-gcu-memory-resource-name",
            "enflame.com/gcu-memory",
            "the least memory of a slice",
            values=("enflameResourceNameGCUMemory",),
        ),
        Setting(
            "resourceNameGCUCore",
            "--enflame-gcu-core-resource-name",
            "enflame.com/gcu-core",
            "the least compute of a slice, in percent",
            values=("enflameResourceNameGCUCore",),
        ),
    ),
)
