"""Vendors that are data alone, in the shapes that a description can have."""

from vendors.common.description import Cores, Description, FromCapacity, FromRegister, Memory, PodKeys, Selectors
from vendors.common.vendor import Vendor

SHARED = Description(
    word="Shared",
    count="shared.example/card",
    memory=Memory("shared.example/memory", unit_mib=256),
    cores=Cores("shared.example/cores", default=100),
    devices=FromRegister("shared.example/register", handshake="shared.example/handshake"),
    selectors=Selectors(
        models="shared.example/use-type",
        not_models="shared.example/nouse-type",
        ids="shared.example/use-id",
        not_ids="shared.example/nouse-id",
    ),
)
COUNTED = Description(word="Counted", count="counted.example/card", devices=FromRegister("counted.example/register"))
PLAIN = Description(
    word="Plain",
    count="plain.example/card",
    devices=FromCapacity("{node}-plain-{index}", memory_mib=65536, cores=100),
    whole_devices=True,
    pod_keys=PodKeys("plain.example/allocated"),
    lock=None,
)
MADE_UP = (Vendor(SHARED), Vendor(COUNTED), Vendor(PLAIN))
