"""What the device families add to a pod."""

from dataclasses import dataclass, field

from protocol.family import Completion, Families, Family, Names, PodCompletion, families_concerned
from protocol.objects import Container, Pod, Role
from protocol.quantity import Quantity
from protocol.resources import aliased_count, device_count, uncounted_profiles
from webhook import patch


@dataclass
class Completed:
    operations: list[patch.Operation] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    limits: list[dict[str, Quantity]] = field(default_factory=list)
    """Of each container, once patched."""
    needs_scheduler: bool = False
    runtime_class: str = ""
    families: list[str] = field(default_factory=list)
    """Those that a container asks for, each once."""


def complete_containers(pod: Pod, families: Families, *, leave_profiles: bool = False) -> Completed:
    """It depends on the containers alone, and updates their limits. Raises InputError.

    With `leave_profiles`, a container that asks only for partitions by profile is left to another plugin.
    """
    completed = Completed()
    families = families_concerned(pod, families)
    completions_by_path: dict[str, list[Completion]] = {}
    for (path, container), (_, role) in zip(patch.container_paths(pod), pod.containers(), strict=True):
        completions_by_path[path] = [
            _complete_container(path, container, role, family, completed)
            for family in families.values()
            if not (leave_profiles and uncounted_profiles(container, family.names))
        ]
        completed.limits.append(dict(container.resources.limits))

    # Only now is it known whether any container brings the pod a runtime class.
    for path, container in patch.container_paths(pod):
        env: dict[str, str | None] = {}
        for completion in completions_by_path[path]:
            if completed.runtime_class:
                env |= completion.env_under_runtime_class
            env |= completion.env
        completed.operations += patch.set_env(path, container, env)
    return completed


def apply_to_pod(pod: Pod, completion: PodCompletion) -> list[patch.Operation]:
    """Updates the pod's annotations and limits, and returns the same changes as a patch."""
    operations = patch.set_annotations(pod, completion.annotations)
    pod.metadata.annotations.update(completion.annotations)
    for path, container in patch.container_paths(pod):
        resources = completion.resources.get(container.name, {})
        operations += patch.set_resources(path, container, resources)
        container.resources.limits.update(resources)
    return operations


def _complete_container(
    path: str, container: Container, role: Role, family: Family, completed: Completed
) -> Completion:
    _add_real_name(path, container, family.names, completed)
    completion = family.complete(container)
    completed.operations += patch.set_resources(path, container, completion.resources)
    container.resources.limits |= completion.resources
    if completion.post_start and role is not Role.INIT:  # The API allows a plain init container no hook.
        _add_post_start(path, container, completion, completed)
    completed.warnings += [f"container {container.name}: {warning}" for warning in completion.warnings]
    completed.runtime_class = completed.runtime_class or completion.runtime_class
    if completion.needs_scheduler:
        completed.needs_scheduler = True
        if family.names.family not in completed.families:
            completed.families.append(family.names.family)
    return completion


def _add_real_name(path: str, container: Container, names: Names, completed: Completed) -> None:
    """Beside an alias of the count resource. A count of 0 matters only where it keeps a share from getting a card."""
    resource = names.count_resource
    count = aliased_count(container, names)
    if count is None or container.quantity(resource) is not None:
        return
    if count or any(device_count(container, share) for share in names.share_resources):
        completed.operations += patch.set_resources(path, container, {resource: count})
        container.resources.limits[resource] = count


def _add_post_start(path: str, container: Container, completion: Completion, completed: Completed) -> None:
    hook = {"exec": {"command": list(completion.post_start)}}
    if container.lifecycle is None:
        completed.operations.append(patch.add(f"{path}/lifecycle", {"postStart": hook}))
    elif container.lifecycle.post_start is None:
        completed.operations.append(patch.add(f"{path}/lifecycle/postStart", hook))
    elif container.lifecycle.post_start != hook:
        completion.warnings.append(f"it has its own postStart hook, which must run {' '.join(completion.post_start)}")
