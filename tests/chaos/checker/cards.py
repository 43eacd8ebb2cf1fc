"""The cards of each node as its plugin has registered them: at first, now and lately."""

import json
import time
from collections import defaultdict

from tests.chaos.checker.pods import annotations_of, name_of

REGISTER = "hami.io/node-nvidia-register"


class Cards:
    def __init__(self):
        self.lag_s = 15
        """A bind may rest on a register that was replaced this long ago: a write can take 10 s, and land 3 s late."""
        self.at_first = {}
        """By node and id. The soak starts with every card whole and well."""
        self.now = {}
        """The same, but only the healthy ones."""
        self._texts = {}
        self._replaced = defaultdict(list)

    def see(self, node):
        name, text = name_of(node), annotations_of(node).get(REGISTER, "[]")
        if text == self._texts.get(name):
            return
        if name in self.now:
            self._replaced[name].append((time.monotonic(), self.now[name]))
        self._texts[name] = text
        self.now[name] = {card["id"]: card for card in json.loads(text) if card["health"]}
        self.at_first.setdefault(name, self.now[name])

    def sizes_since(self, node_name, card_id, since_s):
        """In MiB. There are none if the card has been away all that time."""
        return {cards[card_id]["devmem"] for cards in self._since(node_name, since_s) if card_id in cards}

    def all_sizes(self):
        """That any card has had, with 0 for one that was away."""
        return {
            cards[card_id]["devmem"] if card_id in cards else 0
            for node_name, at_first in self.at_first.items()
            for cards in self._since(node_name, 0)
            for card_id in at_first
        }

    def _since(self, node_name, since_s):
        earlier = [cards for replaced_s, cards in self._replaced[node_name] if replaced_s >= since_s]
        return [*earlier, self.now[node_name]]


def placements(card, profile):
    return next((each["placements"] for each in card.get("migProfiles", ()) if each["name"] == profile), [])
