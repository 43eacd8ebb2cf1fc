"""Random trees and jobs. The checks count for themselves, from what the pods ask for."""

import json
import random
from collections import Counter

import pytest

from tests.unit.queues.site import Site, asking

LEAVES = ("r/a", "r/b", "c", "d")


def random_queues(rng):
    """In hundredths of a card, of 8."""
    queues = {}
    for name in LEAVES:
        guarantee = rng.choice((0, 50, 100, 200))
        queues[name] = {"namespaces": [name[-1]], "guarantee": guarantee, "weight": rng.choice((0, 1, 1, 3))}
        if rng.random() < 0.5:
            queues[name]["limit"] = guarantee + rng.choice((0, 100, 300))
    queues["r"] = {"guarantee": queues["r/a"]["guarantee"] + queues["r/b"]["guarantee"], "limit": 500}
    return queues


def as_text(queues):
    in_cards = {
        name: {key: value / 100 if key in ("guarantee", "limit") else value for key, value in queue.items()}
        for name, queue in queues.items()
    }
    return json.dumps({"queues": in_cards, "minRuntime": "0s", "reserveAfter": "1m", "halfLife": "10m"})


class CheckedSite(Site):
    def __init__(self, queues):
        super().__init__(as_text(queues), 4, 2, 2)
        self.queues, self.sizes, self.recreates = queues, {}, True

    def path_of(self, name):
        leaf = next(leaf for leaf in LEAVES if leaf[-1] == name[0])
        return {leaf, leaf.partition("/")[0]}

    def counted(self):
        held = Counter()
        for name in self.running():
            held.update(dict.fromkeys(self.path_of(name), self.sizes[name]))
        return held

    def show(self, name):
        super().show(name)
        for queue, held in self.counted().items():
            assert held <= self.queues[queue].get("limit", 800), queue

    def carry_out(self, job, remedy, victims):
        held, takers = self.counted(), self.path_of(job.members[0].pod.full_name)
        for queue in {queue for victim in victims for queue in self.path_of(victim.pod)} - takers:
            sizes = [self.sizes[victim.pod] for victim in victims if queue in self.path_of(victim.pod)]
            assert held[queue] - sum(sizes) + max(sizes) > self.queues[queue]["guarantee"], queue
        assert not any(self.pods[victim.pod]["metadata"]["labels"] for victim in victims)
        assert all(self.path_of(victim.pod) != takers for victim in victims)
        super().carry_out(job, remedy, victims)

    def submit_any(self, rng, number):
        name = f"{rng.choice('abcd')}/p{number}"
        cards, percent = rng.choice(((1, 25), (1, 50), (2, 50), (1, 0), (1, 0), (2, 0), (4, 0)))
        marks = {"slicewise.io/preemptible": "false"} if rng.random() < 0.1 else None
        self.sizes[name] = cards * (percent or 100)
        self.submit(asking(name, cards, percent=percent, marks=marks, priority=rng.choice((0, 0, 5))))


@pytest.mark.parametrize("seed", range(25))
def test_no_limit_is_passed_no_guarantee_is_broken_and_a_fixed_set_of_jobs_settles(seed):
    rng = random.Random(seed)
    site = CheckedSite(random_queues(rng))
    for number in range(30):
        site.submit_any(rng, number)
        if rng.random() < 0.3:
            site.end(rng.choice(sorted(site.pods)))
        site.after(rng.choice((1, 30, 300)))
    for _ in range(40):
        site.after(600)
    evictions = len(site.evicted)
    for _ in range(40):
        site.after(600)
    assert site.evicted[evictions:] == []
    assert {name: round(100 * cards) for name, cards in site.held().items()} == site.counted()
