"""What the operator decides about NVIDIA's resources."""

from dataclasses import dataclass, field

from vendors.nvidia.mig.profiles import DAS_PREFIX, NVIDIA_PREFIX
from vendors.nvidia.sharing import Sharing

KATALYST_MEMORY = "resource.katalyst.kubewharf.io/gpu_memory"


@dataclass(frozen=True)
class NvidiaSettings:
    count_resource: str = "nvidia.com/gpu"
    memory_resource: str = "nvidia.com/gpumem"
    percentage_resource: str = "nvidia.com/gpumem-percentage"
    cores_resource: str = "nvidia.com/gpucores"
    priority_resource: str = "nvidia.com/priority"
    default_memory_mib: int = 0
    default_cores: int = 0
    default_count: int = 1
    memory_factor: int = 1
    overwrite_env: bool = False
    core_policy: str = "default"
    runtime_class: str = ""
    sharing: Sharing = field(default_factory=Sharing)
    """What the plugin of a node that does not exist yet will use."""
    fraction_resource: str = "k8s.amazonaws.com/vgpu"
    serves_mig_names: bool = True
    """Else `nvidia.com/mig-*` is another plugin's."""
    aliases: frozenset[str] = frozenset()
    katalyst_units: int = 100
    """How much of KATALYST_MEMORY a card has."""

    @property
    def profile_prefixes(self) -> tuple[str, ...]:
        return (DAS_PREFIX, NVIDIA_PREFIX) if self.serves_mig_names else (DAS_PREFIX,)
