"""Which vendors' drivers a node runs. Only nodes import this."""

import os
import pkgutil
from argparse import Namespace
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vendors.common.driver import Driver
from vendors.common.layout import read_layout
from vendors.common.vendor import Vendor


@dataclass(frozen=True)
class NodeSetup:
    """What the node agent tells every driver."""

    name: str
    state_dir: Path
    layout: str = ""
    """What to emulate. Empty on real hardware."""
    mode: str = ""
    """A vendor that does not know it uses its default."""
    hidden: frozenset[str] = frozenset()
    check_health: bool = True
    sysfs: Path = Path("/sys")
    driver_root: Path = Path("/")
    """As we see it."""
    driver_root_on_host: Path = Path("/")
    all_models: tuple[str, ...] = ()
    """That any vendor can emulate: one layout may mix them. `drivers_on` fills it in."""

    @classmethod
    def from_flags(cls, args: Namespace) -> "NodeSetup":
        is_mounted = os.access(args.driver_root_ctr_path, os.F_OK)
        return cls(
            name=args.node_name,
            state_dir=args.state_dir,
            layout=args.emulate or "",
            mode=args.operating_mode or args.mode,
            hidden=frozenset(args.filter_devices),
            check_health=not args.disable_health_check,
            sysfs=args.sysfs_root,
            driver_root=args.driver_root_ctr_path if is_mounted else args.nvidia_driver_root,
            driver_root_on_host=args.nvidia_driver_root,
        )

    def emulates(self, models: Collection[str]) -> bool:
        """Raises InputError."""
        return bool(self.layout and read_layout(self.layout, models=models, other_models=self.all_models))


@dataclass(frozen=True, kw_only=True)
class DriverFactory:
    """Both functions take the vendor's own flags too."""

    build: Callable[[NodeSetup, Namespace], Driver]
    """Raises InputError."""
    is_present: Callable[[NodeSetup, Namespace], bool]
    """Whether the real node has such devices, or the operator says so."""
    emulated_models: tuple[str, ...] = ()
    is_default: bool = False
    """Whether it is the driver to wait for, on a node with no accelerator in sight."""
    is_accessory: bool = False
    """Whether its devices only go with accelerators. Real ones can then go with emulated accelerators."""


def drivers_on(node: NodeSetup, vendors: Sequence[Vendor], args: Namespace) -> list[Driver]:
    """Raises InputError."""
    factories = _factories(vendors)
    node = replace(node, all_models=emulated_models(vendors))
    found = [factory for factory in factories if _is_found(factory, node, args)]
    needs_default = not node.layout and all(factory.is_accessory for factory in found)
    chosen = (factory for factory in factories if factory in found or (needs_default and factory.is_default))
    return [factory.build(node, args) for factory in chosen]


def emulated_models(vendors: Sequence[Vendor]) -> tuple[str, ...]:
    return tuple(model for factory in _factories(vendors) for model in factory.emulated_models)


def _factories(vendors: Sequence[Vendor]) -> list[DriverFactory]:
    return [pkgutil.resolve_name(vendor.driver) for vendor in vendors if vendor.driver]


def _is_found(factory: DriverFactory, node: NodeSetup, args: Namespace) -> bool:
    if node.emulates(factory.emulated_models):
        return True
    may_be_real = not node.layout or factory.is_accessory
    return may_be_real and factory.is_present(node, args)
