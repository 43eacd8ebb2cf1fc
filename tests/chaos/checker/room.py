"""What the pods hold of each node's cards, and whether one more would fit."""

from collections import Counter, defaultdict

from tests.chaos.checker.cards import placements
from tests.chaos.checker.pods import asks, containers, load, name_of, node_of, places, profile_of


class Room:
    def __init__(self, cards, claims):
        self.used = defaultdict(Counter)
        """By node, then by card and measure."""
        self._cards, self._claims = cards, claims
        self._held = {}

    def put(self, pod):
        """Return what the pod holds now and did not before."""
        name, now = name_of(pod), load(pod)
        before = self.held_by(name)
        if now != before:
            self.drop(name)
            self._held[name] = node_of(pod), now
            self.used[node_of(pod)].update(now)
        return now - before

    def drop(self, name):
        if name in self._held:
            node_name, held = self._held.pop(name)
            self.used[node_name].subtract(held)

    def held_by(self, name):
        return self._held[name][1] if name in self._held else Counter()

    def taken(self, node_name):
        """With the claims that are allocated, and that no bound pod has yet or any more."""
        return self.used[node_name] + self._claims.load_on(node_name, but_for=self.held_by)

    def fits(self, pod, node_name):
        used, cards = self.taken(node_name), self._cards.now[node_name].values()
        if profile := profile_of(pod):
            return _free_slices(cards, profile, used) >= asks(containers(pod)[0])[0]
        cards = [card for card in cards if card["mode"] != "mig"]
        return all(
            sum(_has_room(card, mib, cores, used) for card in cards) >= count
            for count, mib, cores in map(asks, containers(pod))
        )

    def copies(self, pod, node_names):
        """The members of the soak's gangs ask for a share of one card."""
        _, mib, cores = asks(containers(pod)[0])
        count = 0
        for name in node_names:
            used = self.taken(name)
            for card in self._cards.now[name].values():
                if card["mode"] != "mig" and _has_room(card, mib, cores, used):
                    needs = {"count": 1, "devmem": mib, "devcore": cores}
                    count += min((card[key] - used[card["id"], key]) // need for key, need in needs.items())
        return count


def _has_room(card, mib, cores, used):
    free = {measure: card[measure] - used[card["id"], measure] for measure in ("count", "devmem", "devcore")}
    idle_enough = cores < 100 or free["count"] == card["count"]
    return (
        idle_enough
        and free["count"] > 0
        and free["devmem"] >= (mib or card["devmem"])
        and free["devcore"] >= max(cores, 1)
    )


def _free_slices(cards, profile, used):
    taken, count = {place for place, holders in used.items() if holders}, 0
    for wanted in (places(card["id"], profile, each) for card in cards for each in placements(card, profile)):
        if taken.isdisjoint(wanted):
            taken.update(wanted)
            count += 1
    return count
