"""DRA objects as JSON, with defaults, and what their allocations say."""

from collections import Counter

from tests.builders import ALLOCATED, container, pod

DRIVER = "gpu.slicewise.io"
GROUP = "/apis/resource.k8s.io/v1"
NVIDIA = "device.attributes['gpu.nvidia.com']"


def asking(device_class=DRIVER, *, where=(), memory=None, cores=None, **fields):
    """A request's `exactly`, or one of its alternatives. `where` is one selector, or several."""
    amounts = {name: str(value) for name, value in (("memory", memory), ("cores", cores)) if value is not None}
    selectors = [{"cel": {"expression": each}} for each in ([where] if isinstance(where, str) else where)]
    return {
        "deviceClassName": device_class,
        **({"selectors": selectors} if selectors else {}),
        **({"capacity": {"requests": amounts}} if amounts else {}),
        **fields,
    }


def a_slice(profile):
    return asking("mig.nvidia.com", where=f"{NVIDIA}.profile == '{profile}'")


def devices(gpu=None, *, constraints=(), config=(), **more):
    """Each keyword is a request. A mapping of alternatives, given as a list of pairs, becomes `firstAvailable`."""
    requests = []
    for name, wanted in {**({"gpu": gpu} if gpu else {}), **more}.items():
        if isinstance(wanted, list):
            requests.append({"name": name, "firstAvailable": [{"name": each, **fields} for each, fields in wanted]})
        else:
            requests.append({"name": name, "exactly": wanted})
    lists = {"constraints": list(constraints), "config": list(config)}
    return {"requests": requests, **{name: items for name, items in lists.items() if items}}


def opaque(driver=DRIVER, *, requests=(), **parameters):
    return {
        **({"requests": list(requests)} if requests else {}),
        "opaque": {"driver": driver, "parameters": parameters},
    }


def claim(name, wanted):
    return {"apiVersion": GROUP[6:], "kind": "ResourceClaim", "metadata": {"name": name}, "spec": {"devices": wanted}}


def template(name, wanted):
    return {**claim(name, wanted), "kind": "ResourceClaimTemplate", "spec": {"spec": {"devices": wanted}}}


def using(*claims, name="main", request=None, **fields):
    """A container that names those claims."""
    made = container(name, **fields)
    named = [{"name": each, **({"request": request} if request else {})} for each in claims]
    return {**made, "resources": {**made["resources"], "claims": named}}


def claim_pod(*containers, name="p", templates=(), shared=(), **fields):
    """It has each under its own name. With no containers, one names them all."""
    entries = [{"name": each, "resourceClaimName": each} for each in shared]
    entries += [{"name": each, "resourceClaimTemplateName": each} for each in templates]
    return pod(*containers or [using(*shared, *templates)], name=name, resourceClaims=entries, **fields)


def results_of(raw_claim):
    return raw_claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", [])


def grants_of(raw_claim):
    configs = raw_claim.get("status", {}).get("allocation", {}).get("devices", {}).get("config", [])
    parameters = [each["opaque"]["parameters"] for each in configs if each["source"] == "FromClass"]
    return [grant for each in parameters if each.get("kind") == "Booking" for grant in each["grants"]]


def booked_by_card(raw_pods, raw_claims):
    """MiB, from the API's objects alone."""
    booked = Counter()
    for raw in raw_pods:
        for piece in raw["metadata"].get("annotations", {}).get(ALLOCATED, "").replace(";", "").split(":")[:-1]:
            card_id, _, memory_mib, _ = piece.split(",")
            booked[card_id] += int(memory_mib)
    for grant in (grant for raw in raw_claims for grant in grants_of(raw)):
        booked[grant["uuid"]] += grant["memoryMiB"]
    return booked
