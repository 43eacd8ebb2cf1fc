"""The names that our DRA driver answers to, and where Kubernetes keeps its objects."""

from enum import StrEnum

DRIVER = "gpu.slicewise.io"
API_VERSION = "slicewise.io/v1"
"""Of the opaque parameters that we read and write."""

GROUP = "/apis/resource.k8s.io/v1"
CLAIMS = f"{GROUP}/resourceclaims"
TEMPLATES = f"{GROUP}/resourceclaimtemplates"
CLASSES = f"{GROUP}/deviceclasses"
SLICES = f"{GROUP}/resourceslices"
TAINT_RULES = f"{GROUP}/devicetaintrules"
OUR_SLICES = f"spec.driver={DRIVER}"

FINALIZER = "resource.kubernetes.io/delete-protection"
FAILED_TAINT = "slicewise.io/failed"

MOST_RESULTS = 32
"""Kubernetes' limit of devices in one claim."""


class DeviceType(StrEnum):
    CARD = "gpu"
    PARTITION = "mig"


class Attribute(StrEnum):
    """Those of our own domain by which a published device is told apart."""

    TYPE = "type"
    CARD = "uuid"
    PARENT = "parentUUID"
    PROFILE = "profile"
    MODE = "mode"
    START = "placement"


def qualified(name: str) -> str:
    return name if "/" in name else f"{DRIVER}/{name}"
