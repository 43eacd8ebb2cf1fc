"""Profiles' names, the resources that ask for them, and what a card in a MIG mode offers. Pure."""

import math
import re
from collections.abc import Sequence

from protocol.devices import MILLI_PER_CORE, Amount, Kind, Offer, Profile
from protocol.refusals import Reason, Refusal
from protocol.requests import Request

MIG_MODE = "mig"
SINGLE_MODE, MIXED_MODE = "mig-single", "mig-mixed"
"""Of instances that the operator has made. Each is a device of its own, with one profile and one placement."""

NVIDIA_PREFIX, DAS_PREFIX = "nvidia.com/mig-", "mig.das.com/"

_SPELLED = re.compile(r"((?:[1-8]c\.)?[1-8]g\.[0-9]{1,4}gb)(?:(?:\.|-plus-)(me|me\.all|gfx)|(-me))?")


def profile_name(slice_count: int, memory_mib: int, card_mib: int, suffix: str = "") -> str:
    eighths = math.ceil(8 * memory_mib / card_mib)
    card_gigabytes = math.ceil(card_mib / 1024)
    gigabytes = (eighths * card_gigabytes + 4) // 8  # Halves go up: the H200's 70.5 is 71.
    return f"{slice_count}g.{gigabytes}gb{suffix}"


def profile_of(spelled: str) -> str | None:
    """From what follows a resource's prefix, where `+` is not allowed."""
    match = _SPELLED.fullmatch(spelled.lower())
    if match is None:
        return None
    size, with_engines, without_engines = match.groups("")
    return f"{size}+{with_engines}" if with_engines else size + without_engines


def offer_slices(kind: Kind, request: Request) -> Sequence[Offer] | Refusal:
    if request.profiles:
        chosen = [profile for profile in kind.profiles if profile.name in request.profiles]
        if not chosen:
            offered = [profile.name for profile in kind.profiles]
            detail = f"it asks for {_listed(request.profiles)}, and they have {_listed(offered)}"
            return Refusal(Reason.CARD_PROFILE, detail=detail)
    elif kind.mode == MIXED_MODE:
        return Refusal(Reason.CARD_TYPE, detail="under the mixed strategy, slices are asked for by profile")
    else:
        smallest = _smallest(kind, request)
        if isinstance(smallest, Refusal):
            return smallest
        chosen = [smallest]
    return [
        Offer(Amount(1, profile.memory_mib, profile.cores * MILLI_PER_CORE, mask), profile=profile.name)
        for profile in chosen
        for mask in profile.masks
    ]


def _smallest(kind: Kind, request: Request) -> Profile | Refusal:
    """A percentage counts in the card's memory slots. A static instance is all that there is of its device."""
    plain = [profile for profile in kind.profiles if profile.name.endswith("gb")] or kind.profiles
    places = max(start + size for profile in plain for start, size in profile.placements)
    roomy = [
        profile
        for profile in plain
        if profile.memory_mib >= request.memory_mib
        and 100 * profile.placements[0][1] >= request.memory_percent * places
    ]
    if not roomy:
        needed = request.memory_mib or kind.capacity.memory_mib * request.memory_percent // 100
        return Refusal(Reason.CARD_MEMORY, needed, max(profile.memory_mib for profile in plain))
    cores = request.compute_milli // MILLI_PER_CORE
    if kind.mode == SINGLE_MODE and cores == 100:
        return roomy[0]
    strong = [profile for profile in roomy if profile.cores >= cores]
    if not strong:
        return Refusal(Reason.CARD_CORES, cores, max(profile.cores for profile in roomy))
    return min(strong, key=lambda profile: (profile.memory_mib, profile.cores))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(dict.fromkeys(names))
