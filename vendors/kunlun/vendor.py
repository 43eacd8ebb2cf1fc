"""Kunlunxin, as the catalog lists it."""

from vendors.common.optional import OptionalVendor, Setting
from vendors.kunlun.families import VirtualXpu, Xpu

VENDOR = OptionalVendor(
    name="kunlun",
    title="Kunlunxin",
    build=lambda values: [
        Xpu(values["resourceCountName"]),
        VirtualXpu(values["resourceVCountName"], values["resourceVMemoryName"]),
    ],
    settings=(
        Setting(
            "resourceCountName",
            "--kunlun-name",
            "kunlunxin.com/xpu",
            "the number of whole cards",
            values=("kunlunResourceName",),
        ),
        Setting(
            "resourceVCountName",
            "--kunlun-vcount",
            "kunlunxin.com/vxpu",
            "the number of slices, each on a card of its own",
            values=("kunlunResourceVCountName",),
        ),
        Setting(
            "resourceVMemoryName",
            "--kunlun-vmemory",
            "kunlunxin.com/vxpu-memory",
            "MiB of each slice",
            values=("kunlunResourceVMemoryName",),
        ),
    ),
)
