"""Admission of ResourceClaims and their templates: refuse what we cannot serve, and move sizes into a `Share`.

kube-scheduler then drafts devices at no cost, so that a full node still reaches /filter. Without consumable capacity,
the API server would also drop the sizes.
"""

from collections.abc import Iterator

from protocol.dra.names import DRIVER, MOST_RESULTS
from protocol.dra.objects import Alternative, ClaimTemplate, Config, DeviceClaim, ResourceClaim, applies_to
from protocol.dra.shares import SHARE, plain_capacity, read_share, share_parameters
from protocol.dra.shelf import class_names
from protocol.dra.wants import is_our_class, read_want
from protocol.errors import InputError, quoted
from protocol.review import Question, Response, allowance, read_review, refusal, unread
from protocol.text import decode_json
from webhook import patch
from webhook.claim_pods import Claims, wait_for_the_watch

_TEMPLATE = "ResourceClaimTemplate"


async def review_claim(body: bytes, *, claims: Claims) -> dict[str, object]:
    try:
        review = read_review(body)
        devices = _devices_of(review.request, is_old=False)
    except InputError as error:
        return unread(400, error)
    await wait_for_the_watch(lambda: class_names(devices) <= claims.shelf.classes.items.keys())
    return review.answered(decide(review.request, claims))


def decide(question: Question, claims: Claims) -> Response:
    is_template = question.kind.kind == _TEMPLATE
    path = "/spec/spec/devices" if is_template else "/spec/devices"
    try:
        devices = _devices_of(question, is_old=False)
        if question.operation == "UPDATE":
            # A spec is immutable, so a second `kubectl apply` must come to what the first did.
            warnings, keeps_sizes = [], any(_sized(_devices_of(question, is_old=True), claims))
        else:
            warnings, keeps_sizes = _check(devices, claims), is_template and claims.has_consumable_capacity()
        return allowance([] if keeps_sizes else list(_move_sizes(path, devices, claims)), warnings)
    except InputError as error:
        return refusal(403, error)


def _devices_of(question: Question, *, is_old: bool) -> DeviceClaim:
    raw = question.old_object if is_old else question.object
    if question.kind.kind == _TEMPLATE:
        return decode_json(raw, ClaimTemplate, what="the template").spec.spec.devices
    return decode_json(raw, ResourceClaim, what="the claim").spec.devices


def _ours(devices: DeviceClaim, claims: Claims) -> Iterator[tuple[str, str, Alternative]]:
    """Each alternative that names a class of ours, after its place in the spec and its name."""
    for position, request in enumerate(devices.requests or ()):
        for number, (name, alternative) in enumerate(request.alternatives()):
            if is_our_class(claims.shelf.classes.items.get(alternative.device_class_name)):
                member = "exactly" if alternative is request.exactly else f"firstAvailable/{number}"
                yield f"/requests/{position}/{member}", name, alternative


def _sized(devices: DeviceClaim, claims: Claims) -> Iterator[tuple[str, str, dict[str, str]]]:
    for place, name, alternative in _ours(devices, claims):
        if alternative.capacity and alternative.capacity.requests:
            yield place, name, plain_capacity(alternative.capacity.requests)


def _check(devices: DeviceClaim, claims: Claims) -> list[str]:
    """Returns warnings. Raises InputError."""
    for name in class_names(devices) - claims.shelf.classes.items.keys():
        if why := claims.family.unserved_classes.get(name):
            raise InputError(f"DeviceClass {name} does not exist, and {why}")

    names = []
    for _, name, alternative in _ours(devices, claims):
        names.append(name)
        if alternative.admin_access:
            continue
        want = read_want(name, alternative, devices, claims.shelf.classes.items)
        if want.devices > MOST_RESULTS:
            raise InputError(f"request {quoted(name)}: a claim has at most {MOST_RESULTS} devices; lower its count")
        for selector in alternative.selectors or ():
            if why := claims.family.why_never_served(selector.cel.expression):
                raise InputError(f"request {quoted(name)}: {why}")

    warnings = []
    for config in devices.config or ():
        if config.opaque.driver == DRIVER:
            read_share(config.opaque.parameters)
        elif any(applies_to(config.requests, name) for name in names):
            warnings.append(claims.family.warning_about(config.opaque))
    return list(dict.fromkeys(filter(None, warnings)))


def _move_sizes(path: str, devices: DeviceClaim, claims: Claims) -> Iterator[patch.Operation]:
    sized = list(_sized(devices, claims))
    if not sized:
        return
    names = [name for _, name, _ in sized]
    configs = devices.config or []
    if not configs:
        yield patch.add(f"{path}/config", [])
    for position in reversed(range(len(configs))):
        if any(_is_share_of(configs[position], name) for name in names):
            yield patch.remove(f"{path}/config/{position}")
    for place, name, amounts in sized:
        yield patch.remove(f"{path}{place}/capacity")
        opaque = {"driver": DRIVER, "parameters": share_parameters(amounts)}
        yield patch.add(f"{path}/config/-", {"requests": [name], "opaque": opaque})


def _is_share_of(config: Config, request_name: str) -> bool:
    return config.opaque.driver == DRIVER and config.opaque.kind == SHARE and config.requests == [request_name]
