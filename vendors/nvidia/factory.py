"""From the node agent's flags to NVIDIA's driver."""

import os
from argparse import Namespace
from pathlib import Path

from protocol.errors import InputError
from vendors.common.node import DriverFactory, NodeSetup
from vendors.common.pci import has_vendor
from vendors.nvidia.delivery.choice import AUTO
from vendors.nvidia.delivery.host_folder import HostFolder
from vendors.nvidia.delivery.listing import Listing
from vendors.nvidia.driver import DriverSettings, NvidiaDriver
from vendors.nvidia.family import Nvidia
from vendors.nvidia.flags import FEATURES
from vendors.nvidia.hardware.cards import CardSource
from vendors.nvidia.hardware.emulated import MODELS, EmulatedCards
from vendors.nvidia.hardware.health import XidRules
from vendors.nvidia.hardware.nvml import NvmlCards
from vendors.nvidia.limits.enforcer import LimitSettings
from vendors.nvidia.limits.files import CorePolicy
from vendors.nvidia.mig.emulated import EmulatedMig
from vendors.nvidia.mig.hardware import MigHardware
from vendors.nvidia.mig.nvml import NvmlMig
from vendors.nvidia.mps.link import MpsSettings
from vendors.nvidia.settings import NvidiaSettings
from vendors.nvidia.sharing import MODES, SHARED_MODE, Sharing

_PCI_VENDOR = "0x10de"


def _is_present(node: NodeSetup, args: Namespace) -> bool:
    return has_vendor(node.sysfs, _PCI_VENDOR)


def _build(node: NodeSetup, args: Namespace) -> NvidiaDriver:
    cards = _cards(node, args)
    listing = _listing(node, args)
    settings = DriverSettings(
        sharing=_sharing(args),
        listing=listing,
        hidden=node.hidden,
        disable_core_limit=args.disable_core_limit,
        log_level=args.libcuda_log_level,
        hook_path=args.hook_path.rstrip("/"),
        features=listing.features,
        mode=node.mode if node.mode in MODES else SHARED_MODE,
        card_modes=args.card_modes,
        limits=_limits(node, args),
        mps=_mps(node, args),
        mig=_mig(node, cards),
        hami_containers=args.hami_containers_dir or Path(args.hook_path) / "vgpu/containers",
        mig_strategy=args.mig_strategy,
        destroy_foreign_mig=args.destroy_foreign_mig,
        serves_claims=args.dra,
    )
    family = Nvidia(NvidiaSettings(count_resource=args.resource_name, fraction_resource=args.resource_vgpu))
    return NvidiaDriver(cards, family.names, settings)


def _cards(node: NodeSetup, args: Namespace) -> CardSource:
    if node.layout:
        return EmulatedCards(node.layout, node_name=node.name, other_models=node.all_models)
    disabled = os.environ.get("DP_DISABLE_HEALTHCHECKS", "") if node.check_health else "all"
    enabled = os.environ.get("DP_ENABLE_HEALTHCHECKS", "")
    return NvmlCards(
        rules=XidRules.parse(disable=disabled, enable=enabled),
        driver_root=_library_root(node),
        fallback_memory_mib=args.preconfigured_device_memory,
        marks_folder=node.state_dir / "needs-reset",
        sysfs=node.sysfs,
    )


def _mig(node: NodeSetup, cards: CardSource) -> MigHardware:
    if node.layout:
        return EmulatedMig(cards, node.state_dir / "emulated-mig.json")
    return NvmlMig(_library_root(node))


def _library_root(node: NodeSetup) -> Path | None:
    """None for "/", where the loader's own search is the better one."""
    return node.driver_root if node.driver_root.name else None


def _sharing(args: Namespace) -> Sharing:
    return Sharing(
        split_count=args.device_split_count,
        memory_scaling=args.device_memory_scaling,
        core_scaling=args.device_cores_scaling,
        parts=args.vgpu or 0,
        margin_mib=args.memory_margin,
    )


def _listing(node: NodeSetup, args: Namespace) -> Listing:
    if AUTO in args.device_list_strategy and set(args.device_list_strategy) != {AUTO}:
        raise InputError("--device-list-strategy has `auto` beside another strategy; give it alone")
    return Listing(
        strategies=args.device_list_strategy,
        by_index=args.device_id_strategy == "index",
        pass_device_specs=args.pass_device_specs,
        cdi_annotation_prefix=args.cdi_annotation_prefix,
        cdi_folder=args.cdi_dir,
        cdi_hook=args.nvidia_cdi_hook_path,
        driver_root=node.driver_root_on_host,
        dev_root=args.dev_root,
        mounted_root=node.driver_root,
        host_root=args.host_root or _host_root_from_driver(node),
        sysfs=node.sysfs,
        features=tuple(feature for feature in FEATURES if getattr(args, f"{feature.lower()}_enabled")),
        assume_cdi=args.assume_cdi,
    )


def _host_root_from_driver(node: NodeSetup) -> Path | None:
    """Where we see the host's root, if that is what is mounted as the driver's."""
    driver = HostFolder(node.driver_root_on_host, node.driver_root)
    is_mounted_host = driver.on_host == Path("/") and driver.seen_at != Path("/")
    return driver.seen_at if is_mounted_host and driver.has("etc/os-release") else None


def _limits(node: NodeSetup, args: Namespace) -> LimitSettings:
    return LimitSettings(
        folder=args.limiter_dir or node.state_dir / "containers",
        observe_only=args.observe_only,
        core_policy=CorePolicy.DISABLE if args.disable_core_limit else CorePolicy[args.gpu_core_policy.upper()],
        opt_out_namespaces=frozenset(args.opt_out_namespaces),
        cgroup_root=args.cgroup_root if args.cgroup_limits and not node.layout else None,
    )


def _mps(node: NodeSetup, args: Namespace) -> MpsSettings:
    folder = args.mps_dir or node.state_dir / "mps"
    if node.layout:
        return MpsSettings(folder, folder / "shm", is_emulated=True)
    return MpsSettings(folder, args.mps_shm_dir, is_emulated=False)


FACTORY = DriverFactory(build=_build, is_present=_is_present, emulated_models=tuple(MODELS), is_default=True)
