"""What the device families add to a pod's containers."""

from dataclasses import dataclass, field

from protocol.family import Completion, Families, Names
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


def complete_containers(pod: Pod, families: Families, *, leave_profiles: bool = False) -> Completed:
    """It depends on the containers alone, and updates their limits. Raises InputError.

    With `leave_profiles`, a container that asks only for partitions by profile is left to another plugin.
    """
    completed = Completed()
    completions: list[list[Completion]] = []
    for (path, container), (_, role) in zip(patch.container_paths(pod), pod.containers(), strict=True):
        completions.append([])
        for family in families.values():
            if leave_profiles and uncounted_profiles(container, family.names):
                continue
            _add_real_name(path, container, family.names, completed)
            completion = family.complete(container)
            completed.operations += patch.set_resources(path, container, completion.resources)
            if completion.post_start and role is not Role.INIT:  # The API allows a plain init container no hook.
                _add_post_start(path, container, completion, completed)
            completed.warnings += [f"container {container.name}: {warning}" for warning in completion.warnings]
            completed.needs_scheduler |= completion.needs_scheduler
            completed.runtime_class = completed.runtime_class or completion.runtime_class
            container.resources.limits |= completion.resources
            completions[-1].append(completion)
        completed.limits.append(dict(container.resources.limits))

    for (path, container), own in zip(patch.container_paths(pod), completions, strict=True):
        env: dict[str, str | None] = {}
        for completion in own:
            if completed.runtime_class:
                env |= completion.env_under_runtime_class
            env |= completion.env
        completed.operations += patch.set_env(path, container, env)
    return completed


def _add_real_name(path: str, container: Container, names: Names, completed: Completed) -> None:
    """Beside an alias of the count resource. A count of 0 matters only where it keeps a share from getting a card."""
    resource, count = names.count_resource, aliased_count(container, names)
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
