"""From a command's flags to the device families."""

from argparse import Namespace

from protocol.family import Families
from vendors.cambricon.modes import COUNT as MLU_COUNT
from vendors.cambricon.modes import SmluNames
from vendors.catalog import all_families
from vendors.nvidia.settings import NvidiaSettings
from vendors.nvidia.sharing import Sharing


def families_for(args: Namespace) -> Families:
    """Raises InputError."""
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
    mlu_alias = {} if args.cambricon_mlu_name == MLU_COUNT else {args.cambricon_mlu_name: MLU_COUNT}
    smlu = SmluNames(args.cambricon_mlu_memory, args.cambricon_mlu_cores)
    return all_families(settings, aliases=mlu_alias | args.resource_aliases, smlu=smlu)
