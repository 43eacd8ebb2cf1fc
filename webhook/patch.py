"""JSON Patch operations on a pod. Each touches one field, so that fields we do not know are kept."""

from collections.abc import Iterable, Iterator, Mapping

from protocol.objects import Container, Pod

Operation = dict[str, object]

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def add(path: str, value: object) -> Operation:
    """Also replaces a member that exists."""
    return {"op": "add", "path": path, "value": value}


def remove(path: str) -> Operation:
    return {"op": "remove", "path": path}


def remove_keys(path: str, names: Iterable[str]) -> list[Operation]:
    return [remove(f"{path}/{_escaped(name)}") for name in sorted(names)]


def set_annotations(pod: Pod, values: Mapping[str, str]) -> list[Operation]:
    present = pod.metadata.annotations
    changes = {key: value for key, value in values.items() if present.get(key) != value}
    if changes and not present:
        return [add("/metadata/annotations", changes)]
    return [add(f"/metadata/annotations/{_escaped(key)}", value) for key, value in changes.items()]


def container_paths(pod: Pod) -> Iterator[tuple[str, Container]]:
    for member, containers in (("initContainers", pod.spec.init_containers), ("containers", pod.spec.containers)):
        for index, container in enumerate(containers or ()):
            yield f"/spec/{member}/{index}", container


def set_resources(path: str, container: Container, values: Mapping[str, int]) -> Iterator[Operation]:
    """A request, if there is one, must equal its limit."""
    if values and not container.resources.limits:
        yield add(f"{path}/resources/limits", {})
    for name, value in values.items():
        yield add(f"{path}/resources/limits/{_escaped(name)}", str(value))
        if name in container.resources.requests:
            yield add(f"{path}/resources/requests/{_escaped(name)}", str(value))


def set_env(path: str, container: Container, values: Mapping[str, str | None]) -> Iterator[Operation]:
    """Leave each named variable once with its value, or not at all for None."""
    changes = {name: value for name, value in values.items() if not _has_variable(container, name, value)}
    for index in reversed(range(len(container.env))):
        if container.env[index].name in changes:
            yield remove(f"{path}/env/{index}")
    additions = [{"name": name, "value": value} for name, value in changes.items() if value is not None]
    if container.env:
        yield from (add(f"{path}/env/-", variable) for variable in additions)
    elif additions:
        yield add(f"{path}/env", additions)


def require_node(pod: Pod, name: str) -> Iterator[Operation]:
    """Terms are alternatives, so each of the pod's own must be narrowed to the node."""
    requirement = {"key": "metadata.name", "operator": "In", "values": [name]}
    selector = {"nodeSelectorTerms": [{"matchFields": [requirement]}]}
    affinity = pod.spec.affinity
    if affinity is None:
        yield add("/spec/affinity", {"nodeAffinity": {_REQUIRED: selector}})
    elif affinity.node_affinity is None:
        yield add("/spec/affinity/nodeAffinity", {_REQUIRED: selector})
    elif (required := affinity.node_affinity.required) is None or not required.node_selector_terms:
        yield add(f"/spec/affinity/nodeAffinity/{_REQUIRED}", selector)
    else:
        for index, term in enumerate(required.node_selector_terms):
            path = f"/spec/affinity/nodeAffinity/{_REQUIRED}/nodeSelectorTerms/{index}/matchFields"
            yield add(path, [*term.get("matchFields", ()), requirement])


def _has_variable(container: Container, name: str, value: str | None) -> bool:
    present = [variable.value for variable in container.env if variable.name == name]
    wanted = [] if value is None else [value]
    return present == wanted


def _escaped(name: str) -> str:
    return name.replace("~", "~0").replace("/", "~1")
