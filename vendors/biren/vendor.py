"""Biren, as data: a pod asks only for a number of devices."""

from vendors.common.description import Description, FromRegister, PodKeys, Selectors
from vendors.common.optional import OptionalVendor, Setting, Values
from vendors.common.third_party import Sample, ThirdPartyFamily


def _families(values: Values) -> list[ThirdPartyFamily]:
    description = Description(
        word="Biren",
        count=values["resourceCountName"],
        devices=FromRegister("hami.io/node-biren-register", handshake="hami.io/node-handshake-biren", cores=100),
        selectors=Selectors(
            models="birentech.com/use-biren",
            not_models="birentech.com/nouse-biren",
            ids="birentech.com/use-gpuuuid",
            not_ids="birentech.com/nouse-gpuuuid",
        ),
        pod_keys=PodKeys.of("Biren"),
    )
    return [ThirdPartyFamily(description, Sample(slots=1))]


VENDOR = OptionalVendor(
    name="biren",
    title="Biren",
    build=_families,
    settings=(
        Setting(
            "resourceCountName",
            "--biren-name",
            "birentech.com/gpu",
            "the number of devices",
            values=("birenResourceName",),
        ),
    ),
)
