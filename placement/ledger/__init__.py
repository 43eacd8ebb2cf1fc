"""Who holds what: bookings, holds, drafts of changes, and the feed that fills it all."""

from placement.ledger.ledger import RESERVATION_LIFETIME_S, Ledger
from placement.ledger.records import Plan, State

__all__ = ["RESERVATION_LIFETIME_S", "Ledger", "Plan", "State"]
