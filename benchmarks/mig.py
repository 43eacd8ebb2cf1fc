"""How many requests for slices each rule of placement refuses, on the same seeded streams: `make bench-mig`."""

import heapq
import random
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from placement.fit.fitter import Fitter
from placement.ledger.ledger import Ledger
from placement.state.node import Inventory
from protocol.devices import Device, Kind, Profile
from protocol.family import by_name
from protocol.objects import Metadata, Pod, Role
from protocol.policy import Policy
from protocol.quota import Account
from protocol.requests import Claim, Demand, Request
from vendors.nvidia.family import Nvidia
from vendors.nvidia.hardware.emulated import MODELS
from vendors.nvidia.mig.emulated import shapes_of
from vendors.nvidia.mig.slicer import named_profiles
from vendors.nvidia.sharing import sliced_kind

CARDS = 8
ARRIVALS = 4000
SEEDS = range(3)
LOADS = (0.6, 0.8, 1.0)
MIXES = {
    "even": ("A100-40GB", {"1g.5gb": 1, "1g.10gb": 1, "2g.10gb": 1, "3g.20gb": 1, "4g.20gb": 1, "7g.40gb": 1}),
    "mostly small": ("A100-40GB", {"1g.5gb": 10, "2g.10gb": 5, "3g.20gb": 3, "4g.20gb": 1, "7g.40gb": 1}),
    "mostly large": ("A100-40GB", {"1g.5gb": 1, "2g.10gb": 2, "3g.20gb": 3, "4g.20gb": 3, "7g.40gb": 3}),
    "small or whole": ("A100-40GB", {"1g.5gb": 4, "7g.40gb": 1}),
    "no whole cards": ("A100-40GB", {"1g.5gb": 3, "2g.10gb": 3, "3g.20gb": 2, "4g.20gb": 2}),
    "A30": ("A30", {"1g.6gb": 4, "2g.12gb": 2, "4g.24gb": 1}),
}

Release = Callable[[], object]
Placer = Callable[[Profile], Release | None]


class Arrival(NamedTuple):
    at: float
    stay: float
    profile: Profile


def kind_of(model: str) -> Kind:
    name, memory_mib = MODELS[model]
    return sliced_kind(name, memory_mib, tuple(named_profiles(shapes_of(name), memory_mib)))


def stream(kind: Kind, weights: Mapping[str, int], load: float, seed: int) -> Iterator[Arrival]:
    """Poisson arrivals that stay for an exponential time, and would fill `load` of the memory if none were refused."""
    generator, now = random.Random(seed), 0.0
    profiles = [profile for profile in kind.profiles for _ in range(weights.get(profile.name, 0))]
    places = CARDS * max(profile.placements[0][1] for profile in kind.profiles)
    rate = load * places * len(profiles) / sum(profile.placements[0][1] for profile in profiles)
    for _ in range(ARRIVALS):
        now += generator.expovariate(rate)
        yield Arrival(now, generator.expovariate(1), generator.choice(profiles))


def ours(kind: Kind) -> Placer:
    """The scheduler's own ledger and fit, with its default policies."""
    ledger, families, numbers = Ledger(clock=lambda: 0), by_name(Nvidia()), iter(range(ARRIVALS))
    ledger.set_inventory("n", Inventory(tuple(Device(f"GPU-{index}", kind, index) for index in range(CARDS))))
    demands = {p: Demand((Claim("c", Role.APP, Request(kind.family, 1, profiles=(p.name,))),)) for p in kind.profiles}
    fitters = {profile: Fitter(demand, Policy(), families, Account()) for profile, demand in demands.items()}

    def place(profile: Profile) -> Release | None:
        uid = str(next(numbers))
        plan = ledger.reserve(Pod(Metadata(uid=uid)), fitters[profile], ["n"])
        return None if plan is None else lambda: ledger.release(uid)

    return place


def by_rule(*, fullness_sign: int, from_the_top: tuple[int, ...]) -> Callable[[Kind], Placer]:
    """Cards in order, or by how full they are. Starts from the lowest, except for profiles of some slice counts."""

    def make(kind: Kind) -> Placer:
        held: list[dict[int, Profile]] = [{} for _ in range(CARDS)]

        def fullness(card: dict[int, Profile]) -> float:
            parts = (
                1 / kind.capacity.slots + p.cores / 100 + p.memory_mib / kind.capacity.memory_mib for p in card.values()
            )
            return fullness_sign * sum(parts)

        def place(profile: Profile) -> Release | None:
            masks = profile.masks[:: -1 if profile.slice_count in from_the_top else 1]
            free = ((card, mask) for card in sorted(held, key=fullness) for mask in masks if not mask & sum(card))
            if (found := next(free, None)) is None:
                return None
            card, mask = found
            card[mask] = profile
            return lambda: card.pop(mask)

        return place

    return make


RULES = {
    "Slicewise": ours,
    "first free": by_rule(fullness_sign=0, from_the_top=()),
    "HAMi spread": by_rule(fullness_sign=1, from_the_top=(1, 3)),
    "HAMi binpack": by_rule(fullness_sign=-1, from_the_top=(1, 3)),
}


def refusals(place: Placer, arrivals: Iterator[Arrival]) -> int:
    refused = 0
    leaving: list[tuple[float, Release]] = []
    for now, stay, profile in arrivals:
        while leaving and leaving[0][0] <= now:
            heapq.heappop(leaving)[1]()
        if release := place(profile):
            heapq.heappush(leaving, (now + stay, release))
        else:
            refused += 1
    return refused


def main() -> None:
    requests = len(LOADS) * len(SEEDS) * ARRIVALS
    print(f"Percent refused of {requests} requests for each mix, on {CARDS} cards at loads {LOADS}")
    print(" " * 16 + "".join(f"{name:>14}" for name in RULES))
    for mix, (model, weights) in MIXES.items():
        kind = kind_of(model)
        runs = [(load, seed) for load in LOADS for seed in SEEDS]
        counts = [sum(refusals(rule(kind), stream(kind, weights, *run)) for run in runs) for rule in RULES.values()]
        print(f"{mix:16}" + "".join(f"{100 * count / requests:14.2f}" for count in counts))


if __name__ == "__main__":
    main()
