"""What DRA claims ask of NVIDIA's cards, and how we take those that were written for a peer's driver. Pure."""

import re
from collections.abc import Sequence
from types import MappingProxyType

from protocol.devices import MILLI_PER_CORE, Amount, Kind, Offer
from protocol.dra.names import DRIVER
from protocol.dra.objects import Opaque
from protocol.dra.shares import SHARE, Size
from protocol.errors import InputError, quoted
from protocol.refusals import Reason, Refusal
from protocol.requests import Request, Selector
from vendors.nvidia.mig.profiles import MIG_MODE
from vendors.nvidia.sharing import FAMILY, MPS_MODE, SHARED_MODE

NVIDIA_DRIVER = "gpu.nvidia.com"
HAMI_DRIVER = "hami-core-gpu.project-hami.io"
PEERS = (NVIDIA_DRIVER, HAMI_DRIVER)
PEER_CLASSES = MappingProxyType(
    {NVIDIA_DRIVER: NVIDIA_DRIVER, "mig.nvidia.com": NVIDIA_DRIVER, HAMI_DRIVER: HAMI_DRIVER}
)
_NO_VFIO = "cards are not passed through with VFIO; use NVIDIA's own driver on nodes of their own"
UNSERVED_CLASSES = MappingProxyType({f"vfio.{NVIDIA_DRIVER}": _NO_VFIO})

_ALL = 100
_SIZE_IT = f"ask for capacity {{requests: {{memory: 4Gi, cores: 30}}}}, or write a config of kind {SHARE}"
_ONLY_A_PEER = re.compile(rf"""\s*device\.driver\s*==\s*["']({"|".join(map(re.escape, PEERS))})["']\s*(&&|$)""")
_VFIO = re.compile(r"""\btype["'\]\s]*==\s*["']vfio["']""")


def claim_request(count: int, size: Size, *, is_partition: bool) -> Request:
    """With no size, a card is had whole, and a slice may have any size."""
    if is_partition:
        compute_milli = (size.cores or 0) * MILLI_PER_CORE
        return Request(FAMILY, count, size.memory_mib or 0, 0, compute_milli, Selector(modes=MIG_MODE))
    cores = (size.cores or 0) if size.is_share else _ALL
    return Request(
        family=FAMILY,
        count=count,
        memory_mib=size.memory_mib or 0,
        memory_percent=0 if size.memory_mib else _ALL,
        compute_milli=cores * MILLI_PER_CORE,
        selector=Selector(modes=f"{SHARED_MODE},{MPS_MODE}"),
    )


def offer_any_slice(kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
    """Every one that is large enough, since the claim's selectors choose among them."""
    roomy = [profile for profile in kind.profiles if profile.memory_mib >= request.memory_mib]
    if not roomy:
        return Refusal(Reason.CARD_MEMORY, request.memory_mib, max(profile.memory_mib for profile in kind.profiles))
    cores = request.compute_milli // MILLI_PER_CORE
    strong = [profile for profile in roomy if profile.cores >= cores]
    if not strong:
        return Refusal(Reason.CARD_CORES, cores, max(profile.cores for profile in roomy))
    return [
        Offer(Amount(1, profile.memory_mib, profile.cores * MILLI_PER_CORE, mask), profile=profile.name)
        for profile in strong
        for mask in profile.masks
    ]


def warning_about(config: Opaque) -> str:
    """Raises InputError."""
    if config.driver not in PEERS:
        return ""
    if config.kind == "VfioDeviceConfig":
        raise InputError(_NO_VFIO)
    if config.kind not in ("GpuConfig", "MigDeviceConfig"):
        raise InputError(f"config of kind {quoted(config.kind)} for {config.driver} is not served; remove it")
    sharing = config.parameters.get("sharing") or {}
    strategy = sharing.get("strategy", "TimeSlicing") if isinstance(sharing, dict) else sharing
    if strategy != "TimeSlicing":
        raise InputError(f"sharing strategy {quoted(strategy)} is not served; to limit a share, {_SIZE_IT}")
    if isinstance(sharing, dict) and sharing.get("timeSlicingConfig"):
        return "timeSlicingConfig is ignored: the card keeps its own interval"
    return ""


def why_never_served(selector: str) -> str:
    if "||" in selector:
        return ""
    if _VFIO.search(selector):
        return _NO_VFIO
    if peer := _ONLY_A_PEER.match(selector):
        return f"the cards' driver is {DRIVER}, and not {peer[1]}; remove that comparison, since the class makes it"
    return ""
