"""From the node agent's flags to Cambricon's driver."""

import os
from argparse import Namespace
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from protocol.errors import InputError
from vendors.cambricon import modes
from vendors.cambricon.cndev import Cndev, find_library
from vendors.cambricon.driver import MluDriver, MluSettings
from vendors.cambricon.emulated import MODELS, EmulatedMlus
from vendors.cambricon.host import Host
from vendors.common.node import DriverFactory, NodeSetup
from vendors.common.pci import has_vendor

_PCI_VENDOR = "0xcabc"


def emulated_mlus(
    layout: str,
    settings: MluSettings,
    *,
    node_name: str,
    state_dir: Path,
    check_health: bool = True,
    other_models: Collection[str] = (),
) -> MluDriver:
    """Raises InputError."""
    root = state_dir.absolute() / "emulated-mlu"
    cards = EmulatedMlus(layout, root, node_name=node_name, other_models=other_models, check_health=check_health)
    host = replace(settings.host, mounted_root=root, root=root)
    return MluDriver(cards, replace(settings, host=host, sysfs=root / "sys", settle_s=0))


def _is_present(node: NodeSetup, args: Namespace) -> bool:
    is_asked_for = node.mode in modes.MODES
    return is_asked_for or has_vendor(node.sysfs, _PCI_VENDOR) or bool(find_library(node.driver_root))


def _build(node: NodeSetup, args: Namespace) -> MluDriver:
    settings = _settings(node, args)
    all_checks_disabled = os.environ.get("DP_DISABLE_HEALTHCHECKS", "").strip().lower() == "all"
    check_health = node.check_health and not all_checks_disabled
    if node.layout:
        return emulated_mlus(
            node.layout,
            settings,
            node_name=node.name,
            state_dir=node.state_dir,
            check_health=check_health,
            other_models=node.all_models,
        )
    return MluDriver(Cndev(node.driver_root, sysfs=node.sysfs, check_health=check_health), settings)


def _settings(node: NodeSetup, args: Namespace) -> MluSettings:
    cnmon = args.cnmon_path
    if cnmon and not os.access(node.driver_root / cnmon.removeprefix("/"), os.F_OK):
        raise InputError(f"--cnmon-path {cnmon} is missing on the host; install cnmon, or leave the flag out")
    return MluSettings(
        mode=node.mode if node.mode in modes.MODES else modes.DEFAULT,
        link_policy=args.mlulink_policy,
        virtualization=args.virtualization_num,
        by_model=args.enable_device_type,
        host=Host(mounted_root=node.driver_root, console=args.enable_console, cnmon=cnmon),
        sysfs=node.sysfs,
        hidden=node.hidden,
        smlu=modes.SmluNames(args.cambricon_mlu_memory, args.cambricon_mlu_cores),
    )


FACTORY = DriverFactory(build=_build, is_present=_is_present, emulated_models=tuple(MODELS))
