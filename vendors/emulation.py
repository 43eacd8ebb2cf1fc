"""The models that can be emulated, over all families. One layout may mix them."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from vendors.cambricon import emulated as cambricon
from vendors.cambricon.driver import MluDriver, MluSettings
from vendors.common.layout import read_layout
from vendors.nvidia.hardware import emulated as nvidia
from vendors.rdma import nics

NVIDIA_MODELS, MLU_MODELS, NIC_MODELS = tuple(nvidia.MODELS), tuple(cambricon.MODELS), tuple(nics.MODELS)
ALL_MODELS = (*NVIDIA_MODELS, *MLU_MODELS, *NIC_MODELS)


def has_any(layout: str, models: Collection[str]) -> bool:
    """Raises InputError."""
    return bool(read_layout(layout, models=models, other_models=ALL_MODELS))


def emulated_mlus(
    layout: str, settings: MluSettings, *, node_name: str, state_dir: Path, check_health: bool = True
) -> MluDriver:
    """Raises InputError."""
    root = state_dir.absolute() / "emulated-mlu"
    cards = cambricon.EmulatedMlus(
        layout, root, node_name=node_name, other_models=ALL_MODELS, check_health=check_health
    )
    host = replace(settings.host, mounted_root=root, root=root)
    return MluDriver(cards, replace(settings, host=host, sysfs=root / "sys", settle_s=0))
