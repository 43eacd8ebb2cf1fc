"""The cluster's classes, templates and claims, and which of them a pod uses."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, NamedTuple, TypeVar

from protocol.dra.objects import ClaimKey, ClaimTemplate, DeviceClaim, DeviceClass, ResourceClaim
from protocol.dra.wants import Wants, is_our_class, read_wants
from protocol.errors import InputError, quoted
from protocol.family import Names
from protocol.objects import Container, Object, Pod, PodClaim
from protocol.resources import asks_for_devices

Item = TypeVar("Item", bound=Object)
Key = TypeVar("Key")


class Named(Generic[Key, Item]):
    """A watch's sink that keeps the objects by name."""

    def __init__(self, key_of: Callable[[Item], Key]) -> None:
        self.items: dict[Key, Item] = {}
        self.on_change: Callable[[Key], None] = lambda key: None
        self._key_of: Callable[[Item], Key] = key_of
        self._keys: dict[str, Key] = {}

    def uids(self) -> Iterable[str]:
        return self._keys

    def put(self, item: Item) -> None:
        key = self._key_of(item)
        if earlier := self.items.get(key):
            del self._keys[earlier.metadata.uid]  # It may have been made again while the watch was broken.
        self.items[key] = item
        self._keys[item.metadata.uid] = key
        self.on_change(key)

    def drop(self, uid: str) -> None:
        if uid in self._keys:
            key = self._keys.pop(uid)
            del self.items[key]
            self.on_change(key)


class Use(NamedTuple):
    """One entry of a pod's `resourceClaims`."""

    name: str
    key: ClaimKey | None
    """None until the claim has been made from its template."""
    devices: DeviceClaim | None
    """None if we know neither the claim nor its template."""


class Shelf:
    def __init__(self) -> None:
        self.classes = Named[str, DeviceClass](lambda item: item.metadata.name)
        self.templates = Named[ClaimKey, ClaimTemplate](lambda item: (item.metadata.namespace, item.metadata.name))
        self.claims = Named[ClaimKey, ResourceClaim](lambda item: item.key)

    def suppose(self, unmade: Iterable[ResourceClaim | ClaimTemplate], namespace: str) -> None:
        """For a manifest that has not been applied. A claim that exists stays as it is."""
        for item in unmade:
            key = item.metadata.namespace or namespace, item.metadata.name
            if isinstance(item, ResourceClaim):
                self.claims.items.setdefault(key, item)
            else:
                self.templates.items[key] = item

    def uses_of(self, pod: Pod) -> Iterator[Use]:
        for entry in pod.spec.resource_claims or ():
            key = claim_key(pod, entry)
            claim = self.claims.items.get(key) if key else None
            template = self.templates.items.get((pod.metadata.namespace, entry.resource_claim_template_name or ""))
            spec = claim.spec if claim else template.spec.spec if template else None
            yield Use(entry.name, key, spec.devices if spec else None)

    def wants_of(self, use: Use) -> Wants:
        """Raises InputError."""
        try:
            return read_wants(use.devices, self.classes.items) if use.devices else ()
        except InputError as error:
            raise InputError(f"claim {quoted(use.name)}, {error}") from None

    def may_be_ours(self, devices: DeviceClaim | None) -> bool:
        """Unless each of its classes is known to be another driver's."""
        if devices is None:
            return True
        classes = [self.classes.items.get(name) for name in class_names(devices)]
        return any(device_class is None or is_our_class(device_class) for device_class in classes)

    def has_ours(self, devices: DeviceClaim | None) -> bool:
        return devices is not None and any(is_our_class(self.classes.items.get(name)) for name in class_names(devices))

    def check_containers(self, pod: Pod, names: Names) -> None:
        """A container has one limiter, and its last mount would hide the others. Raises InputError."""
        wants = {use.name: self.wants_of(use) for use in self.uses_of(pod)}
        for container, _ in pod.containers():
            named = claims_named_by(container, wants)
            who = f"container {quoted(container.name)}"
            if named and asks_for_devices(container, names):
                raise InputError(
                    f"{who} has both claim {quoted(min(named))} and {names.count_resource}, and only one can be "
                    "delivered; ask for all of its cards in the claim"
                )
            if len(named) > 1 and any(named.values()):
                raise InputError(
                    f"{who} has the claims {quoted(', '.join(named))}, and a share must be a container's only claim "
                    "of cards; put their requests into one claim"
                )


def claims_named_by(container: Container, wants: dict[str, Wants]) -> dict[str, bool]:
    """The claims that give it cards, each with whether that may be a share."""
    named = {}
    for use in container.resources.claims or ():
        alternatives = [want for request in wants.get(use.name, ()) for want in request]
        if any(use.request in (None, "", want.name.partition("/")[0]) for want in alternatives):
            named[use.name] = any(want.size.is_share and not want.is_partition for want in alternatives)
    return named


def class_names(devices: DeviceClaim) -> set[str]:
    return {each.device_class_name for request in devices.requests or () for _, each in request.alternatives()}


def claim_key(pod: Pod, entry: PodClaim) -> ClaimKey | None:
    made = (status.resource_claim_name for status in pod.status.resource_claim_statuses if status.name == entry.name)
    name = entry.resource_claim_name or next(made, None)
    return (pod.metadata.namespace, name) if name else None


def claim_keys(pod: Pod) -> list[ClaimKey]:
    keys = (claim_key(pod, entry) for entry in pod.spec.resource_claims or ())
    return list(dict.fromkeys(key for key in keys if key))
