"""Every vendor. Loads no driver."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module

from protocol.family import Families
from vendors.common.optional import OptionalVendor
from vendors.common.vendor import Vendor, joined
from vendors.nvidia.family import Nvidia
from vendors.nvidia.settings import NvidiaSettings

# One line a vendor: the folder that has its vendor.py. The first one's first mode is the node agent's default.
_FOLDERS = (
    "nvidia",
    "cambricon",
    "rdma",
)

# Those that bring their own device plugins, and are off until the operator turns them on.
_OPTIONAL_FOLDERS = (
    "ascend",
    "hygon",
    "amd",
    "iluvatar",
    "mthreads",
    "metax",
    "enflame",
    "kunlun",
    "awsneuron",
    "biren",
    "vastai",
    "custom",
)

VENDORS: tuple[Vendor, ...] = tuple(import_module(f"vendors.{folder}.vendor").VENDOR for folder in _FOLDERS)
OPTIONAL_VENDORS: tuple[OptionalVendor, ...] = tuple(
    import_module(f"vendors.{folder}.vendor").VENDOR for folder in _OPTIONAL_FOLDERS
)


def all_families(nvidia: NvidiaSettings | None = None, *, aliases: Mapping[str, str] | None = None) -> Families:
    """With every flag at its default. `aliases` gives each the count resource that it stands for. Raises InputError."""
    families = [vendor.family() for vendor in VENDORS]
    if nvidia is not None:
        configured = Nvidia(replace(nvidia, aliases=frozenset()))
        families = [configured if isinstance(family, Nvidia) else family for family in families]
    return joined(families, aliases or {})


def every_family() -> Families:
    """As under `--vendors all`, with every other flag at its default."""
    optional = [family for vendor in OPTIONAL_VENDORS for family in vendor.families()]
    return joined([*(vendor.family() for vendor in VENDORS), *optional], {})
