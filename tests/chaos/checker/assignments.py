"""Each pod is assigned what it asks for and is handed just that, and no card gives more than it has."""

import json
import time

from tests.chaos.checker.cards import placements
from tests.chaos.checker.disturbances import cards_of
from tests.chaos.checker.pods import (
    ASSIGNMENT,
    REPLIES,
    RESIZE_STATUS,
    SLICES,
    annotations_of,
    asks,
    containers,
    name_of,
    node_of,
    profile_of,
    segments,
)


class Assignments:
    def __init__(self, cards, room, disturbances, report):
        self.ran, self.resized = set(), set()
        self.failures = {}
        """The kubelets' messages, by pod."""
        self.places_by_uuid = {}
        self._cards, self._room, self._disturbances, self._report = cards, room, disturbances, report
        self._first = {}
        self._since_s = {}

    def judge(self, pod, growth, *, unseen_s):
        """`growth` is what the pod has gained since we last saw it, which may have been as long as `unseen_s` ago."""
        name, annotations = name_of(pod), annotations_of(pod)
        since_s = time.monotonic() - unseen_s - self._cards.lag_s
        if name not in self._first:
            self._first[name], self._since_s[name] = annotations[ASSIGNMENT], since_s
            if not (self._has_right_slices(pod) if profile_of(pod) else self._has_right_shares(pod, since_s)):
                self._report(f"wrong {'slice' if profile_of(pod) else 'card'} assigned to {name}")
        if RESIZE_STATUS in annotations:
            self._judge_resize(pod)
        elif self._first[name] != annotations[ASSIGNMENT]:
            self._report(f"the assignment of {name} changed")
        if REPLIES in annotations:
            self.ran.add(name)
            replies = json.loads(annotations[REPLIES])
            (self._judge_slices_handed if profile_of(pod) else self._judge_shares_handed)(pod, replies)
        if pod["status"].get("reason") == "UnexpectedAdmissionError" and name not in self.failures:
            self._judge_failure(pod)
        self._judge_growth(pod, growth, since_s)

    def _judge_failure(self, pod):
        """A kubelet fails a pod whose plugin is dead. The plugin's last-ditch refusal is for a card that shrank."""
        name = name_of(pod)
        self.failures[name] = pod["status"]["message"]
        has_shrunk = self._disturbances.any_since(self._since_s[name], cards_of(node_of(pod)))
        if "over-commit" in self.failures[name] and not has_shrunk:
            self._report(f"the plugin had to refuse {name}, which would have over-committed a card")

    def _judge_growth(self, pod, growth, since_s):
        """A card that shrinks under its pods is over-committed by nobody's fault, but it must take no more."""
        node_name = node_of(pod)
        cards, used = self._cards.at_first[node_name], self._room.used[node_name]
        for card_id, measure in (key for key in growth if key[0] in cards):
            sizes = self._cards.sizes_since(node_name, card_id, since_s)
            if not sizes:
                self._report(f"{name_of(pod)} was given a card that has vanished")
            elif used[card_id, measure] > (max(sizes) if measure == "devmem" else cards[card_id].get(measure, 1)):
                self._report(f"over-commit of {measure} on {node_name}")

    def _has_right_shares(self, pod, since_s):
        node_name = node_of(pod)
        for container, given in zip(containers(pod), segments(self._first[name_of(pod)]), strict=True):
            count, mib, cores = asks(container)
            right = {
                (card_id, size, cores)
                for card_id in self._cards.at_first[node_name]
                for size in ([mib] if mib else self._cards.sizes_since(node_name, card_id, since_s))
            }
            if len({card_id for card_id, _, _ in right & set(given)}) != count or len(given) != count:
                return False
        return True

    def _has_right_slices(self, pod):
        profile, cards = profile_of(pod), self._cards.at_first[node_of(pod)]
        own = json.loads(annotations_of(pod)[SLICES])
        legal = [
            each
            for each in own
            if each["profile"] == profile and each["placement"] in placements(cards[each["gpuUUID"]], profile)
        ]
        return len(legal) == len(own) == asks(containers(pod)[0])[0]

    def _judge_shares_handed(self, pod, replies):
        for container, given in zip(containers(pod), segments(self._first[name_of(pod)]), strict=True):
            env = replies[container["name"]]
            got = [
                (card_id, int(env[f"CUDA_DEVICE_MEMORY_LIMIT_{index}"][:-1]), int(env["CUDA_DEVICE_SM_LIMIT"]))
                for index, card_id in enumerate(env["NVIDIA_VISIBLE_DEVICES"].split(","))
            ]
            if got != given:
                self._report(f"wrong card handed to {name_of(pod)}")

    def _judge_slices_handed(self, pod, replies):
        if not self._has_right_slices(pod):  # The plugin has written to that annotation since.
            self._report(f"wrong slice assigned to {name_of(pod)}")
        given = replies["main"]["NVIDIA_VISIBLE_DEVICES"].split(",")
        for each, uuid in zip(json.loads(annotations_of(pod)[SLICES]), given, strict=True):
            place = each["gpuUUID"], profile_of(pod), each["placement"]["start"]
            if self.places_by_uuid.setdefault(uuid, place) != place or each.get("migUUID", uuid) != uuid:
                self._report(f"wrong slice handed to {name_of(pod)}")

    def _judge_resize(self, pod):
        name, status = name_of(pod), json.loads(annotations_of(pod)[RESIZE_STATUS])
        now, before = segments(annotations_of(pod)[ASSIGNMENT]), segments(self._first[name])
        if now[:-1] != before[:-1] or [each[0] for each in now[-1]] != [each[0] for each in before[-1]]:
            self._report(f"a resize moved {name}")
        target = status.get("pending")
        if target and any(mib < target["memory_mib"] or cores < target["cores"] for _, mib, cores in now[-1]):
            self._report(f"the growth of {name} was not booked first")
        if status["state"] == "done":
            self.resized.add(name)
            if {f"gpumem={mib},gpucores={cores}" for _, mib, cores in now[-1]} != {status["request"]}:
                self._report(f"{name} has another size than it asked for")
