from collections.abc import Collection
from pathlib import Path

from vendors.cambricon import factory as cambricon
from vendors.cambricon.driver import MluDriver, MluSettings
from vendors.catalog import VENDORS
from vendors.common.layout import read_layout
from vendors.common.node import emulated_models
from vendors.nvidia import factory as nvidia
from vendors.rdma import factory as rdma

__all__ = ["ALL_MODELS", "MLU_MODELS", "NIC_MODELS", "NVIDIA_MODELS", "emulated_mlus", "has_any"]

NVIDIA_MODELS = nvidia.FACTORY.emulated_models
MLU_MODELS = cambricon.FACTORY.emulated_models
NIC_MODELS = rdma.FACTORY.emulated_models
ALL_MODELS = emulated_models(VENDORS)


def has_any(layout: str, models: Collection[str]) -> bool:
    """Raises InputError."""
    return bool(read_layout(layout, models=models, other_models=ALL_MODELS))


def emulated_mlus(
    layout: str, settings: MluSettings, *, node_name: str, state_dir: Path, check_health: bool = True
) -> MluDriver:
    """Raises InputError."""
    return cambricon.emulated_mlus(
        layout, settings, node_name=node_name, state_dir=state_dir, check_health=check_health, other_models=ALL_MODELS
    )
