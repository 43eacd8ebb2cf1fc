"""What the device families add to a pod's containers."""

from dataclasses import dataclass, field

from protocol.family import Completion, Families
from protocol.objects import Container, Pod, Role
from protocol.quantity import Quantity
from protocol.resources import aliased_count
from webhook import patch


@dataclass
class Completed:
    operations: list[patch.Operation] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    limits: list[dict[str, Quantity]] = field(default_factory=list)
    """Of each container, once patched."""
    needs_scheduler: bool = False
    runtime_class: str = ""


def complete_containers(pod: Pod, families: Families) -> Completed:
    """It depends on the containers alone, and updates their limits. Raises InputError."""
    completed = Completed()
    for (path, container), (_, role) in zip(patch.container_paths(pod), pod.containers(), strict=True):
        for family in families.values():
            resource, count = family.names.count_resource, aliased_count(container, family.names)
            if count is not None and container.quantity(resource) is None:
                completed.operations += patch.set_resources(path, container, {resource: count})
                container.resources.limits[resource] = count
            completion = family.complete(container)
            completed.operations += patch.set_resources(path, container, completion.resources)
            completed.operations += patch.set_env(path, container, completion.env)
            if completion.post_start and role is not Role.INIT:  # The API allows a plain init container no hook.
                _add_post_start(path, container, completion, completed)
            completed.warnings += [f"container {container.name}: {warning}" for warning in completion.warnings]
            completed.needs_scheduler |= completion.needs_scheduler
            completed.runtime_class = completed.runtime_class or completion.runtime_class
            container.resources.limits |= completion.resources
        completed.limits.append(dict(container.resources.limits))
    return completed


def _add_post_start(path: str, container: Container, completion: Completion, completed: Completed) -> None:
    hook = {"exec": {"command": list(completion.post_start)}}
    if container.lifecycle is None:
        completed.operations.append(patch.add(f"{path}/lifecycle", {"postStart": hook}))
    elif container.lifecycle.post_start is None:
        completed.operations.append(patch.add(f"{path}/lifecycle/postStart", hook))
    elif container.lifecycle.post_start != hook:
        completion.warnings.append(f"it has its own postStart hook, which must run {' '.join(completion.post_start)}")
