"""From the node agent's flags to its drivers."""

import os
from argparse import Namespace
from functools import partial
from pathlib import Path

from protocol.errors import InputError
from vendors.cambricon import modes as mlu_modes
from vendors.cambricon.cndev import Cndev, find_library
from vendors.cambricon.driver import MluDriver, MluSettings
from vendors.cambricon.host import Host
from vendors.common.driver import Driver
from vendors.common.pci import has_vendor
from vendors.emulation import ALL_MODELS, MLU_MODELS, NIC_MODELS, NVIDIA_MODELS, emulated_mlus, has_any
from vendors.nvidia.delivery.choice import AUTO
from vendors.nvidia.delivery.host_folder import HostFolder
from vendors.nvidia.delivery.listing import Listing
from vendors.nvidia.driver import DriverSettings, NvidiaDriver
from vendors.nvidia.family import Nvidia, NvidiaSettings
from vendors.nvidia.hardware.cards import CardSource
from vendors.nvidia.hardware.emulated import EmulatedCards
from vendors.nvidia.hardware.health import XidRules
from vendors.nvidia.hardware.nvml import NvmlCards
from vendors.nvidia.limits.enforcer import LimitSettings
from vendors.nvidia.limits.files import CorePolicy
from vendors.nvidia.mig.emulated import EmulatedMig
from vendors.nvidia.mig.nvml import NvmlMig
from vendors.nvidia.mps.link import MpsSettings
from vendors.nvidia.sharing import MODES, SHARED_MODE, Sharing
from vendors.rdma.driver import RdmaDriver
from vendors.rdma.nics import emulated_nics, sysfs_nics

_NVIDIA, _CAMBRICON = "0x10de", "0xcabc"


def drivers_for(args: Namespace) -> list[Driver]:
    """Raises InputError."""
    drivers: list[Driver] = []
    if args.emulate:
        has_mlus, has_gpus = has_any(args.emulate, MLU_MODELS), has_any(args.emulate, NVIDIA_MODELS)
    else:  # With nothing else in sight, it is NVIDIA's driver that we wait for.
        is_asked_for = _mode(args) in mlu_modes.MODES
        has_mlus = is_asked_for or has_vendor(args.sysfs_root, _CAMBRICON) or bool(find_library(_driver_root(args)))
        has_gpus = not has_mlus or has_vendor(args.sysfs_root, _NVIDIA)
    if has_gpus:
        drivers.append(_nvidia(args))
    if has_mlus:
        drivers.append(_cambricon(args))
    if args.emulate and has_any(args.emulate, NIC_MODELS):
        nics = partial(emulated_nics, args.emulate, other_models=ALL_MODELS)
        drivers.append(RdmaDriver(nics, hidden=args.filter_devices))
    elif args.rdma:
        drivers.append(RdmaDriver(partial(sysfs_nics, args.sysfs_root), hidden=args.filter_devices))
    return drivers


def _mode(args: Namespace) -> str:
    """A family that does not know it uses its default."""
    return str(args.operating_mode or args.mode)


def _cambricon(args: Namespace) -> MluDriver:
    root = _driver_root(args)
    if args.cnmon_path and not os.access(root / args.cnmon_path[1:], os.F_OK):
        raise InputError(f"--cnmon-path {args.cnmon_path} is missing on the host; install cnmon, or leave the flag out")
    settings = MluSettings(
        mode=_mode(args) if _mode(args) in mlu_modes.MODES else mlu_modes.DEFAULT,
        link_policy=args.mlulink_policy,
        virtualization=args.virtualization_num,
        by_model=args.enable_device_type,
        host=Host(mounted_root=root, console=args.enable_console, cnmon=args.cnmon_path),
        sysfs=args.sysfs_root,
        hidden=frozenset(args.filter_devices),
        smlu=mlu_modes.SmluNames(args.cambricon_mlu_memory, args.cambricon_mlu_cores),
    )
    check = not args.disable_health_check and os.environ.get("DP_DISABLE_HEALTHCHECKS", "").strip().lower() != "all"
    if args.emulate:
        return emulated_mlus(
            args.emulate, settings, node_name=args.node_name, state_dir=args.state_dir, check_health=check
        )
    return MluDriver(Cndev(root, sysfs=args.sysfs_root, check_health=check), settings)


def _limits(args: Namespace) -> LimitSettings:
    return LimitSettings(
        folder=args.limiter_dir or args.state_dir / "containers",
        observe_only=args.observe_only,
        core_policy=CorePolicy.DISABLE if args.disable_core_limit else CorePolicy[args.gpu_core_policy.upper()],
        opt_out_namespaces=frozenset(args.opt_out_namespaces),
        cgroup_root=args.cgroup_root if args.cgroup_limits and not args.emulate else None,
    )


def _mps(args: Namespace) -> MpsSettings:
    folder = args.mps_dir or args.state_dir / "mps"
    return MpsSettings(folder, folder / "shm" if args.emulate else args.mps_shm_dir, is_emulated=bool(args.emulate))


def _driver_root(args: Namespace) -> Path:
    """As we see it."""
    return Path(args.driver_root_ctr_path if os.access(args.driver_root_ctr_path, os.F_OK) else args.nvidia_driver_root)


def _host_root(args: Namespace) -> Path | None:
    """As we see it. A mounted driver root that is the host's own serves as well."""
    driver = HostFolder(args.nvidia_driver_root, _driver_root(args))
    is_the_host_s = driver.on_host == Path("/") and driver.seen_at != Path("/") and driver.has("etc/os-release")
    return args.host_root or (driver.seen_at if is_the_host_s else None)


def _cards(args: Namespace) -> CardSource:
    root = _driver_root(args)
    if args.emulate:
        return EmulatedCards(args.emulate, node_name=args.node_name, other_models=ALL_MODELS)
    disable, enable = (os.environ.get(f"DP_{switch}_HEALTHCHECKS", "") for switch in ("DISABLE", "ENABLE"))
    return NvmlCards(
        rules=XidRules.parse(disable="all" if args.disable_health_check else disable, enable=enable),
        driver_root=root if root.name else None,  # For "/", the loader's own search is the better one.
        fallback_memory_mib=args.preconfigured_device_memory,
        marks_folder=args.state_dir / "needs-reset",
        sysfs=args.sysfs_root,
    )


def _nvidia(args: Namespace) -> NvidiaDriver:
    root, cards = _driver_root(args), _cards(args)
    features = tuple(name for name in ("GDRCOPY", "GDS", "MOFED") if getattr(args, f"{name.lower()}_enabled"))
    if AUTO in args.device_list_strategy and set(args.device_list_strategy) != {AUTO}:
        raise InputError("--device-list-strategy has `auto` beside another strategy; give it alone")
    listing = Listing(
        strategies=args.device_list_strategy,
        by_index=args.device_id_strategy == "index",
        pass_device_specs=args.pass_device_specs,
        cdi_annotation_prefix=args.cdi_annotation_prefix,
        cdi_folder=args.cdi_dir,
        cdi_hook=args.nvidia_cdi_hook_path,
        driver_root=args.nvidia_driver_root,
        dev_root=args.dev_root,
        mounted_root=root,
        host_root=_host_root(args),
        sysfs=args.sysfs_root,
        features=features,
        assume_cdi=args.assume_cdi,
    )
    settings = DriverSettings(
        sharing=Sharing(
            split_count=args.device_split_count,
            memory_scaling=args.device_memory_scaling,
            core_scaling=args.device_cores_scaling,
            parts=args.vgpu or 0,
            margin_mib=args.memory_margin,
        ),
        listing=listing,
        hidden=frozenset(args.filter_devices),
        disable_core_limit=args.disable_core_limit,
        log_level=args.libcuda_log_level,
        hook_path=args.hook_path.rstrip("/"),
        features=features,
        mode=_mode(args) if _mode(args) in MODES else SHARED_MODE,
        card_modes=args.card_modes,
        limits=_limits(args),
        mps=_mps(args),
        mig=EmulatedMig(cards, args.state_dir / "emulated-mig.json")
        if args.emulate
        else NvmlMig(root if root.name else None),
        hami_containers=args.hami_containers_dir or Path(args.hook_path) / "vgpu/containers",
        mig_strategy=args.mig_strategy,
        destroy_foreign_mig=args.destroy_foreign_mig,
    )
    family = Nvidia(NvidiaSettings(count_resource=args.resource_name, fraction_resource=args.resource_vgpu))
    return NvidiaDriver(cards, family.names, settings)
