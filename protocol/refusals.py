"""Why a pod does not fit, as a value with numbers in it."""

from enum import Enum
from typing import NamedTuple


class Reason(Enum):
    """A label and its explanation. The card reasons are in the order of their checks: a later one is a nearer miss."""

    NODE_UNREGISTERED = ("node unregistered", "no device plugin has registered cards")
    NODE_RULED_OUT = ("NodeRuledOut", "")
    NODE_PLUGIN_DOWN = ("NodePluginDown", "")
    NODE_UNREADABLE = ("NodeStateUnreadable", "")
    NODE_TOO_FEW_CARDS = ("NodeInsufficientDevice", "needs {needed} physical cards, the largest node has {available}")
    NODE_RESOURCE = ("NodeInsufficientResource", "needs {needed}, the best node has {available} free")
    CARD_TYPE = ("CardTypeMismatch", "no card has an allowed model and mode")
    CARD_MODE = ("ModeNotFit", "")
    CARD_PARTS = ("CardTooFewShares", "needs {needed} shares, the largest card has {available}")
    CARD_PROFILE = ("CardMigProfileUnknown", "no card has the profile")
    CARD_ID = ("CardUuidMismatch", "no card has an allowed id")
    CARD_SELECTOR = ("CardSelectorMismatch", "")
    CARD_UNHEALTHY = ("CardNotHealth", "")
    CARD_CORDONED = ("CardCordoned", "an administrator has cordoned the card")
    CARD_SLOTS = ("CardTimeSlicingExhausted", "needs {needed} slot, the best card has {available} free")
    CARD_MEMORY = ("CardInsufficientMemory", "needs {needed} MiB, the best card has {available} MiB free")
    CARD_CORES = ("CardInsufficientCore", "needs {needed} cores, the best card has {available} free")
    CARD_NOT_IDLE = ("ExclusiveDeviceAllocateConflict", "needs a card to itself, and each is in use")
    CARD_COMPUTE_TAKEN = ("CardComputeUnitsExhausted", "all cores of the cards with room are reserved")
    CARD_PLACEMENT = ("CardMigTopologyInfeasible", "no placement for the slice is free")
    CARD_TENANTS = ("CardTenantConflict", "the cards with room have pods that it may not share with")
    CARD_CLASS = ("CardAppClassMismatch", "the cards with room have pods of another class")
    CARD_QOS = ("CardQosPolicyMismatch", "the cards with room are shared under another policy")
    CARD_APART = ("CardNotFoundCustomFilterRule", "a pod's containers must share one card, and that has no more room")
    TOO_FEW_FIT = ("AllocatedCardsInsufficientRequest", "needs {needed} cards that fit, the best node has {available}")
    NUMA = ("NumaNotFit", "needs {needed} cards that fit on one NUMA node, the best has {available}")
    ARRANGEMENT = ("NumaNotFit", "needs {needed} cards that lie together, and the {available} with room do not")
    NO_TOPOLOGY = ("TopologyUnknown", "affinity is required, and the node does not say how its cards lie")
    AFFINITY = ("AffinityNotMet", "needs {needed} close cards, the largest free group has {available}")
    RINGS = ("LinkPolicyUnsatisfied", "needs {needed} rings over its cards, the best free set has {available}")
    CLAIM_CONSTRAINT = ("ClaimConstraintNotMet", "")
    QUOTA = ("ResourceQuotaNotFit", "asks for {needed}, and {available} is left")
    GANG = ("GangWaiting", "")
    QUEUE_LIMIT = ("QueueLimitReached", "")
    QUEUE_GUARANTEE = ("QueueGuaranteeExceeded", "")
    QUEUE_TURN = ("QueueWaiting", "")
    CARD_RESERVED = ("CardReserved", "")

    def __init__(self, label: str, template: str) -> None:
        self.label = label
        self.template = template
        self.rank = len(type(self).__members__)


class Refusal(NamedTuple):
    reason: Reason
    needed: int = 0
    available: int = 0
    detail: str = ""
    """Words that no number can give. Nodes are reported together only if theirs are the same."""
    others: "Refusal | None" = None
    """When some cards fit but too few: why the nearest of the rest did not."""

    @property
    def nearness(self) -> tuple[int, int]:
        """Larger is nearer to fitting."""
        return self.reason.rank, self.available - self.needed

    def __str__(self) -> str:
        numbers = self.reason.template.format(needed=self.needed, available=self.available)
        parts = (numbers, self.detail, f"for the others, {self.others}" if self.others else "")
        return f"{self.reason.label}: {'; '.join(filter(None, parts))}"
