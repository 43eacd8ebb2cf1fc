"""MetaX, as the catalog lists it."""

from protocol.text import parse_bool
from vendors.common.optional import OptionalVendor, Setting
from vendors.metax.gpu import MetaxGpu
from vendors.metax.sgpu import MetaxSgpu

VENDOR = OptionalVendor(
    name="metax",
    title="MetaX",
    build=lambda values: [MetaxGpu(values["resourceCountName"]), MetaxSgpu(values)],
    settings=(
        Setting("resourceCountName", "--metax-name", "metax-tech.com/gpu", "the number of whole cards"),
        Setting(
            "resourceVCountName",
            "--metax-vcount",
            "metax-tech.com/sgpu",
            "the number of shared cards",
            values=("metaxResourceName",),
        ),
        Setting(
            "resourceVMemoryName",
            "--metax-vmemory",
            "metax-tech.com/vmemory",
            "GiB of each",
            values=("metaxResourceMem",),
        ),
        Setting(
            "resourceVCoreName",
            "--metax-vcore",
            "metax-tech.com/vcore",
            "the percentage of each one's compute",
            values=("metaxResourceCore",),
        ),
        Setting(
            "sgpuTopologyAware",
            "--sgpu-topology-aware",
            "false",
            "choose nodes by their links, unless the pod says",
            parse_bool,
            values=("metaxsGPUTopologyAware",),
        ),
    ),
)
