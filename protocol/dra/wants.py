"""What a claim's spec asks of our driver."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from protocol.dra.names import DRIVER, DeviceType
from protocol.dra.objects import Alternative, Config, DeviceClaim, DeviceClass, applies_to
from protocol.dra.shares import Size, plain_capacity, read_share, size_of
from protocol.errors import InputError, quoted

Classes = Mapping[str, DeviceClass]
"""By name."""

_NAMES_OUR_DRIVER = re.compile(
    rf"""(?:==\s*|\bin\s*\[[^\]]*)["']{re.escape(DRIVER)}["']|["']{re.escape(DRIVER)}["']\s*=="""
)
_SELECTS_PARTITIONS = re.compile(rf"""\btype["'\]\s]*==\s*["']{DeviceType.PARTITION}["']""")


class Want(NamedTuple):
    """One way to serve one request."""

    name: str
    """REQUEST, or REQUEST/ALTERNATIVE."""
    devices: int
    size: Size
    is_partition: bool
    selectors: tuple[str, ...]
    """The class's, and then the request's."""
    tolerations: Sequence[Mapping[str, Any]] = ()


Wants = tuple[tuple[Want, ...], ...]
"""For each request, its alternatives in order."""


def is_our_class(device_class: DeviceClass | None) -> bool:
    """A class is ours if a selector compares the driver with our name."""
    selectors = device_class.spec.selectors if device_class else None
    return any(_NAMES_OUR_DRIVER.search(selector.cel.expression) for selector in selectors or ())


def read_wants(devices: DeviceClaim, classes: Classes) -> Wants:
    """The requests that only we can serve. One with alternatives of other drivers waits for kube-scheduler's choice.

    Raises InputError.
    """
    wants = []
    for request in devices.requests or ():
        alternatives = [(name, each) for name, each in request.alternatives() if not each.admin_access]
        if alternatives and all(is_our_class(classes.get(each.device_class_name)) for _, each in alternatives):
            wants.append(tuple(read_want(name, each, devices, classes) for name, each in alternatives))
    return tuple(wants)


def read_want(name: str, alternative: Alternative, devices: DeviceClaim, classes: Classes) -> Want:
    """Raises InputError."""
    device_class = classes.get(alternative.device_class_name) or DeviceClass()
    try:
        if alternative.allocation_mode == "All":
            raise InputError("allocationMode All is served only with adminAccess; give the number of cards as count")
        if alternative.derived_attributes:
            raise InputError("derivedAttributes are not served; constrain the attributes that the cards publish")
        size = _size_of(name, alternative, [*(device_class.spec.config or ()), *(devices.config or ())])
    except InputError as error:
        raise InputError(f"request {quoted(name)}: {error}") from None
    selectors = [each.cel.expression for each in (*(device_class.spec.selectors or ()), *(alternative.selectors or ()))]
    is_partition = any(map(_SELECTS_PARTITIONS.search, selectors))
    return Want(name, alternative.count or 1, size, is_partition, tuple(selectors), alternative.tolerations or ())


def _size_of(name: str, alternative: Alternative, configs: Sequence[Config]) -> Size:
    """The last word counts: the class's, then the claim's config, then the request's capacity."""
    size = Size()
    for config in configs:
        if config.opaque.driver == DRIVER and applies_to(config.requests, name):
            size = read_share(config.opaque.parameters)
    if alternative.capacity and alternative.capacity.requests:
        size = size_of(plain_capacity(alternative.capacity.requests))
    return size
