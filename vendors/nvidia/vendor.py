"""NVIDIA, as the catalog lists it."""

from argparse import Namespace

from vendors.common.vendor import Vendor
from vendors.nvidia.family import Nvidia
from vendors.nvidia.flags import SETTINGS
from vendors.nvidia.settings import NvidiaSettings
from vendors.nvidia.sharing import Sharing

__all__ = ["VENDOR", "Nvidia", "NvidiaSettings"]


def _family(args: Namespace) -> Nvidia:
    settings = NvidiaSettings(
        count_resource=args.resource_name,
        fraction_resource=args.resource_vgpu,
        serves_mig_names=args.serve_mig_names,
        memory_resource=args.resource_mem,
        percentage_resource=args.resource_mem_percentage,
        cores_resource=args.resource_cores,
        priority_resource=args.resource_priority,
        default_memory_mib=args.default_mem,
        default_cores=args.default_cores,
        default_count=args.default_gpu,
        memory_factor=args.memory_factor,
        overwrite_env=args.overwrite_env,
        core_policy=args.gpu_core_policy,
        runtime_class=args.runtime_class_name,
        sharing=Sharing(args.device_split_count, args.device_memory_scaling, args.device_cores_scaling),
        katalyst_units=args.gpu_memory_allocatable_per_gpu,
    )
    return Nvidia(settings)


VENDOR = Vendor(_family, settings=SETTINGS, driver="vendors.nvidia.factory:FACTORY")
