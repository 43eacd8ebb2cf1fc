"""Whatever the order in which the watches bring pods and claims, each allocated claim counts exactly once."""

from collections import Counter

import msgspec
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

from placement.claims.demands import ClaimDemands
from placement.claims.state import ClaimState
from placement.ledger.claims import ClaimBook
from placement.ledger.feed import Feed
from placement.state.quota import Quota
from protocol.dra.booking import Granted, booking_config
from protocol.dra.objects import ResourceClaim
from tests.builders import as_node, as_pod, card, node
from tests.claims import DRIVER, asking, claim, claim_pod, devices
from tests.unit.ledgers import SETTINGS, holding, ledger_of

GPUMEM = "nvidia.com/gpumem"
CARDS = {"GPU-a": "n1", "GPU-b": "n1", "GPU-c": "n2"}
CLAIMS, PODS = st.sampled_from("xyz"), st.sampled_from("pqrs")


class Watches(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.ledger = ledger_of()
        self.book = ClaimBook(ClaimDemands(ClaimState(SETTINGS.families["NVIDIA"])), self.ledger)
        self.feed = Feed(SETTINGS, self.ledger, lists_occupants=True, claims=self.book)
        for name in sorted(set(CARDS.values())):
            self.feed.put_node(as_node(node(*(card(each) for each in CARDS if CARDS[each] == name), name=name)))
        self.version = 0
        self.booked = {}  # By claim or plain pod: its card and MiB.
        self.pods = {}

    def put_claim(self, name, status):
        self.version += 1
        metadata = {"name": name, "namespace": "default", "uid": f"uid-{name}", "resourceVersion": str(self.version)}
        raw = {**claim(name, devices(asking())), "metadata": metadata, "status": status}
        self.book.put(msgspec.json.decode(msgspec.json.encode(raw), type=ResourceClaim))

    @rule(name=CLAIMS, card_id=st.sampled_from(sorted(CARDS)), memory_mib=st.integers(1, 4000))
    def allocate(self, name, card_id, memory_mib):
        """It may follow another allocation, if the watch has missed the end of that."""
        result = {"request": "gpu", "driver": DRIVER, "pool": CARDS[card_id], "device": "gpu-0"}
        config = booking_config(f"uid-{name}", (Granted("gpu", card_id, memory_mib, 10),))
        self.put_claim(name, {"allocation": {"devices": {"results": [result], "config": [config]}}})
        self.booked[name] = card_id, memory_mib

    @rule(name=CLAIMS)
    def clear(self, name):
        self.put_claim(name, {})
        self.booked.pop(name, None)

    @rule(name=CLAIMS)
    def delete_claim(self, name):
        self.book.drop(f"uid-{name}")
        self.booked.pop(name, None)

    @rule(name=PODS, claims=st.lists(CLAIMS, min_size=1, max_size=2, unique=True))
    def create_pod(self, name, claims):
        if name not in self.pods:
            self.pods[name] = claim_pod(name=name, shared=claims)
            self.feed.put_pod(as_pod(self.pods[name]))

    @rule(name=PODS, on=st.sampled_from(["n1", "n2"]))
    def bind_or_update(self, name, on):
        if raw := self.pods.get(name):
            raw["spec"].setdefault("nodeName", on)
            self.feed.put_pod(as_pod(raw, phase="Running"))

    @rule(name=PODS, has_finished=st.booleans())
    def end_pod(self, name, has_finished):
        if (raw := self.pods.pop(name, None)) and has_finished:
            self.feed.put_pod(as_pod(raw, phase="Succeeded"))
        else:
            self.feed.drop_pod(f"uid-{name}")

    @rule(memory_mib=st.integers(1, 4000))
    def start_or_end_a_plain_pod(self, memory_mib):
        if self.booked.pop("plain", None):
            self.feed.drop_pod("uid-plain")
        else:
            self.feed.put_pod(as_pod(holding("GPU-a", memory_mib, name="plain"), phase="Running"))
            self.booked["plain"] = "GPU-a", memory_mib

    @invariant()
    def cards_and_quotas_have_what_is_booked(self):
        expected = Counter()
        for card_id, memory_mib in self.booked.values():
            expected[card_id] += memory_mib
        used = {card_id: self.ledger.nodes[name].used(card_id) for card_id, name in CARDS.items()}
        assert Counter({card_id: amount.memory_mib for card_id, amount in used.items()}) == expected
        assert sum(amount.slots for amount in used.values()) == len(self.booked)
        assert self.ledger.quotas.used(Quota("default", "q", {GPUMEM: 1}), GPUMEM) == expected.total()

    @invariant()
    def a_claim_has_a_hold_only_while_no_pod_of_its_node_uses_it(self):
        used = {
            (entry["name"], raw["spec"].get("nodeName"))
            for raw in self.pods.values()
            for entry in raw["spec"]["resourceClaims"]
        }
        claims = {name: CARDS[card_id] for name, (card_id, _) in self.booked.items() if name != "plain"}
        unused = {name for name, node_name in claims.items() if (name, node_name) not in used}
        assert set(self.ledger.all_holds()) == {f"claim:default/{name}" for name in unused}
        assert {name for _, name in self.book.without_payer()} == unused

    @invariant()
    def a_claim_s_hold_is_leaving_only_while_no_pod_names_it(self):
        named = {entry["name"] for raw in self.pods.values() for entry in raw["spec"]["resourceClaims"]}
        for uid, hold in self.ledger.all_holds().items():
            assert hold.booking.is_leaving == (uid.removeprefix("claim:default/") not in named)

    @invariant()
    def a_pod_has_gone_only_with_the_holds_that_it_left(self):
        holds = self.ledger.all_holds()
        for uid in (f"uid-{name}" for name in "pqrs"):
            left = {key for key, hold in holds.items() if hold.left_by == uid}
            assert set(self.ledger.holds_left_by(uid)) == left
            assert self.ledger.has_gone(uid) == (not left and not self.ledger.occupant(uid))


TestWatches = Watches.TestCase
