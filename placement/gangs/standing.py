"""Whether a gang is whole, and else who must start together to make it so."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from placement.state.gangs import Gang, Started, Unbound
from protocol.errors import InputError
from protocol.gangs.membership import GANG_SIZE, Source, membership_of, owner_of
from protocol.gangs.minimum import Minimum
from protocol.gangs.ranks import exclusive_level, is_leader
from protocol.gangs.wishes import Wishes, read_wishes
from protocol.objects import Pod

_LAUNCHER_HINT = "; if its launcher waits for ready workers, set the MPIJob's minAvailable to the number of workers"


class Lookups(NamedTuple):
    """What has been read from the API server so far."""

    minimums: Mapping[Source, Minimum | str]
    """Text says why a source gives none."""
    succeeded: Sequence[Pod] = ()


class Standing(NamedTuple):
    minimum: Minimum = Minimum(0)
    started: Mapping[str, Started] = {}
    """By UID: those who count towards the minimum already."""
    chosen: Sequence[Pod] = ()
    """Those who must start together now, by rank."""
    wishes: Wishes = Wishes()
    why_not_yet: str = ""
    """It follows the gang's name."""
    are_leaders_alone: bool = False
    """Their workers are yet to be made, so they go where there is the most room."""

    @property
    def is_whole(self) -> bool:
        """Its other members are then ordinary pods."""
        return not self.chosen and not self.why_not_yet


def sources_of(members: Sequence[Unbound]) -> set[Source]:
    return {member.membership.source for member in members if member.membership.source}


def standing_of(
    gang: Gang,
    members: Sequence[Unbound],
    lookups: Lookups,
    *,
    levels: Sequence[str] = (),
    is_acceptable: Callable[[Pod], bool] = lambda pod: True,
) -> Standing:
    """`members` are its unbound ones that are ours to place. If not all are needed, the acceptable ones come first."""
    # They come in the order of their last change, which must not decide whom a reason names.
    members = sorted(members, key=lambda member: member.rank)
    started = _counted(gang, members, lookups.succeeded)
    try:
        minimum = _minimum(members, lookups.minimums, otherwise=Minimum(gang.size, gang.by_role))
        standing = Standing(minimum, started, wishes=_wishes(members, levels))
    except InputError as error:
        return Standing(started=started, why_not_yet=f"waits, since {error}")

    ready = [member for member in members if not member.pod.spec.scheduling_gates]
    goes_first = minimum.leader_is_alone or any(exclusive_level(member.pod) for member in ready[:1])
    if goes_first and (leaders := [member.pod for member in ready if is_leader(member.pod)]):
        return standing._replace(chosen=leaders, are_leaders_alone=True)

    ready.sort(key=lambda member: not is_acceptable(member.pod))
    chosen: dict[str, Unbound] = {}
    of_role = Counter(member.role for member in started.values())
    for role, count in minimum.by_role:
        own = [member for member in ready if member.membership.role == role]
        if of_role[role] + len(own) < count:
            return standing._replace(why_not_yet=f"has {of_role[role] + len(own)} of {count} pods of {role}")
        chosen |= {member.pod.metadata.uid: member for member in own[: max(count - of_role[role], 0)]}
    if len(started) + len(ready) < minimum.size:
        gated = f", and {len(members) - len(ready)} behind scheduling gates" if len(ready) < len(members) else ""
        present = len(started) + len(ready)
        hint = _LAUNCHER_HINT if present == minimum.size - 1 and _are_mpi_workers(members) else ""
        return standing._replace(why_not_yet=f"has {present} of {minimum.size} pods{gated}{hint}")
    for member in ready:
        if len(started) + len(chosen) < minimum.size:
            chosen[member.pod.metadata.uid] = member
    if minimum.size <= 1:
        return standing
    return standing._replace(chosen=[member.pod for member in sorted(chosen.values(), key=lambda each: each.rank)])


def _are_mpi_workers(members: Sequence[Unbound]) -> bool:
    labels = [member.pod.metadata.labels for member in members]
    is_mpi = any(each.get("training.kubeflow.org/operator-name") == "mpi-operator" for each in labels)
    return is_mpi and all(each.get("training.kubeflow.org/job-role") == "worker" for each in labels)


def _minimum(members: Sequence[Unbound], known: Mapping[Source, Minimum | str], *, otherwise: Minimum) -> Minimum:
    """Raises InputError."""
    said: dict[int, str] = {}
    minimum = Minimum(0)
    for member in members:
        name, (_, size, source, _, problem) = member.pod.metadata.name, member.membership
        if problem:
            raise InputError(f"pod {name}'s {problem}")
        if source:
            read = known.get(source, f"its {source} has not been read yet")
            if isinstance(read, str):
                raise InputError(read)
            minimum, size = read, read.size or size
        if size:
            said.setdefault(size, name)
    if len(said) > 1:
        sizes = ", ".join(f"pod {name} says {size}" for size, name in sorted(said.items())[:3])
        raise InputError(f"its sizes disagree: {sizes}; give them all the same")
    if said:
        return minimum._replace(size=min(said))
    if not otherwise.size:
        raise InputError(f"no pod gives its size; add the annotation {GANG_SIZE}")
    return otherwise


def _wishes(members: Sequence[Unbound], levels: Sequence[str]) -> Wishes:
    """Raises InputError."""
    all_wishes = {read_wishes(member.pod, levels) for member in members} - {Wishes()}
    if len(all_wishes) > 1:
        raise InputError("its pods ask for different racks or segments; give them all the same annotations")
    return all_wishes.pop() if all_wishes else Wishes()


def _counted(gang: Gang, members: Sequence[Unbound], succeeded: Sequence[Pod]) -> dict[str, Started]:
    """Not those of an earlier run under the same name."""
    owners = [owner for member in members if (owner := owner_of(member.pod))]
    names, uids = {(owner.kind, owner.name) for owner in owners}, {owner.uid for owner in owners}
    counted = {
        uid: member
        for uid, member in gang.bound.items()
        if member.owner is None or member.owner.uid in uids or (member.owner.kind, member.owner.name) not in names
    }
    uids |= {member.owner.uid for member in counted.values() if member.owner}
    start_ids = {member.start.id for member in counted.values() if member.start}
    ended = {pod.metadata.uid: Started.of(pod, membership) for pod in succeeded if (membership := membership_of(pod))}
    start_ids |= {each.start.id for each in ended.values() if each.start and each.owner and each.owner.uid in uids}
    for uid, member in ended.items():
        if (member.owner and member.owner.uid in uids) or (member.start and member.start.id in start_ids):
            counted[uid] = member
    return counted
