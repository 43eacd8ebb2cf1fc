"""One search at a time on a shared fitter, and a made-up family's say in the fit."""

import itertools

import pytest

from placement.fit.fit_pass import FitPass
from placement.fit.fitter import Fitter
from placement.state.node import Inventory, NodeState
from placement.state.quota import Allowance
from protocol.booking import Booking
from protocol.devices import Amount, Device, Kind, Offer
from protocol.family import Completion, Family, Names, by_name
from protocol.objects import Role
from protocol.policy import CardRule, Policy
from protocol.quota import Account
from protocol.refusals import Reason, Refusal
from protocol.requests import Claim, Demand, Request

KIND = Kind("XPU", "X1", "", Amount(slots=4, memory_mib=8000))


class Plain(Family):
    names = Names("XPU", "acme.io/xpu", frozenset(), "acme.io/memory", "", "", "", "", "", "")

    def complete(self, container):
        return Completion()

    def request(self, container, annotations):
        return None

    def offers(self, kind, request):
        return [Offer(Amount(1, request.memory_mib))]


class OneSizeACard(Plain):
    def tenant_conflict(self, request, device, tenants):
        loads = [load for tenant in tenants for load in tenant.loads.values()]
        is_alike = all(load.memory_mib == load.slots * request.memory_mib for load in loads)
        return None if is_alike else Refusal(Reason.CARD_TENANTS)


class Aligned(Plain):
    """Takes N cards in a row from a multiple of N, the lowest first."""

    def device_sets(self, request, candidates, scene):
        blocks = {}
        for device in sorted(candidates, key=lambda device: device.index):
            blocks.setdefault(device.index // request.count, []).append(device)
        whole = [block for block in blocks.values() if len(block) == request.count]
        return whole or Refusal(Reason.AFFINITY, request.count, 1, "they must be aligned")


def node_of(cards, *tenants):
    """Each tenant is the MiB that it holds, by the card's index."""
    node = NodeState("n1", Inventory(devices=tuple(Device(str(index), KIND, index) for index in range(cards))))
    for number, held in enumerate(tenants):
        loads = {str(index): Amount(1, mib) for index, mib in held.items()}
        node.add(f"uid-{number}", Booking("n1", f"default/p{number}", loads, (), Account(), {}))
    return node


def fitter_of(family, *asks):
    """Each ask is one container's count and MiB."""
    claims = tuple(Claim(f"c{number}", Role.APP, Request("XPU", *ask)) for number, ask in enumerate(asks))
    return Fitter(Demand(claims), Policy(card=(CardRule.BINPACK,)), by_name(family), Account())


def placed(fit_pass, node):
    outcome = fit_pass.place(node)
    if isinstance(outcome, Refusal):
        return str(outcome)
    return [sorted(int(grant.device_id) for grant in grants) for grants in outcome]


def test_two_passes_on_one_fitter_keep_their_own_quotas():
    fitter = fitter_of(Plain(), (1, 2000))
    tight = FitPass(fitter, [Allowance("q", "acme.io/memory", used=0, limit=1000)])
    roomy = FitPass(fitter, [Allowance("q", "acme.io/memory", used=0, limit=2000)])
    assert (tight.is_over_quota, roomy.is_over_quota) == (True, False)
    assert placed(roomy, node_of(1)) == [[0]]
    assert placed(tight, node_of(1)).startswith("ResourceQuotaNotFit")


def test_a_pass_that_has_spent_its_backtracks_leaves_another_all_of_its_own():
    fitter = fitter_of(Plain(), *[(1, 5000)] * 9)
    spent, fresh = FitPass(fitter), FitPass(fitter)
    for _ in range(8):
        assert placed(spent, node_of(8)).startswith("CardInsufficientMemory")
    assert (spent.can_backtrack, fresh.can_backtrack) == (False, True)


def test_a_family_without_the_hooks_is_never_asked(monkeypatch):
    for hook in ("tenant_conflict", "device_sets", "node_cost", "board_of"):
        monkeypatch.setattr(Family, hook, lambda *_: pytest.fail("it was asked"))
    assert placed(FitPass(fitter_of(Plain(), (2, 1000))), node_of(3, {0: 2000})) == [[0, 2]]


NO_COMPANY = "CardTenantConflict: the cards with room have pods that it may not share with"


@pytest.mark.parametrize(
    ("asks", "node", "expected"),
    [
        pytest.param([(1, 1000)], node_of(2, {0: 1000}), [[0]], id="it joins its like"),
        pytest.param([(1, 1000)], node_of(2, {0: 2000}), [[1]], id="it keeps off the others"),
        pytest.param([(1, 1000)], node_of(2, {0: 1000, 1: 2000}), [[0]], id="a tenant's other cards do not count"),
        pytest.param([(1, 1000), (1, 2000)], node_of(2), [[1], [0]], id="its own containers are tenants too"),
        pytest.param([(1, 1000)], node_of(2, {0: 2000}, {1: 8000}), NO_COMPANY, id="nearer than a lack of room"),
        pytest.param(
            [(1, 7000)],
            node_of(1, {0: 2000}),
            "CardInsufficientMemory: needs 7000 MiB, the best card has 6000 MiB free",
            id="the amounts are checked first",
        ),
    ],
)
def test_a_family_picks_who_shares_a_card(asks, node, expected):
    assert placed(FitPass(fitter_of(OneSizeACard(), *asks)), node) == expected


NOT_ALIGNED = "AffinityNotMet: needs 2 close cards, the largest free group has 1; they must be aligned"


@pytest.mark.parametrize(
    ("asks", "node", "expected"),
    [
        pytest.param([(2, 8000)], node_of(8), [[0, 1]], id="the family's first set beats the card policy"),
        pytest.param([(2, 8000)], node_of(8, {1: 1}), [[2, 3]], id="a set that is ruled out is passed over"),
        pytest.param([(2, 8000), (4, 8000)], node_of(6), [[4, 5], [0, 1, 2, 3]], id="a later container needs the best"),
        pytest.param([(2, 8000)], node_of(4, {1: 1, 2: 1}), NOT_ALIGNED, id="the refusal is the family's"),
        pytest.param([(2, 8000)] * 2, node_of(5, {1: 1}), f"{NOT_ALIGNED}; for container c1", id="and says whose"),
        pytest.param(
            [(8, 8000)], node_of(16, {15: 1}), [list(range(8))], id="what would be the policy's very last set"
        ),
        pytest.param([(8, 8000)], node_of(32), [list(range(8))], id="among ten million sets"),
        pytest.param(
            [(2, 8000)],
            node_of(1),
            "NodeInsufficientDevice: needs 2 physical cards, the largest node has 1",
            id="with too few cards, the refusal is the usual one",
        ),
    ],
)
def test_a_family_picks_the_sets(asks, node, expected):
    assert placed(FitPass(fitter_of(Aligned(), *asks)), node) == expected


def test_a_family_is_shown_the_candidates_in_the_card_policy_s_order():
    class Even(Plain):
        def device_sets(self, request, candidates, scene):
            return ([device] for device in candidates if device.index % 2 == 0)

    assert placed(FitPass(fitter_of(Even(), (1, 1000))), node_of(6, {1: 4000}, {2: 2000})) == [[2]]


def test_only_a_bounded_number_of_a_family_s_sets_is_taken():
    class Endless(Plain):
        def device_sets(self, request, candidates, scene):
            return itertools.repeat(candidates[:1])

    assert placed(FitPass(fitter_of(Endless(), (1, 1000))), node_of(2)) == [[1]]
