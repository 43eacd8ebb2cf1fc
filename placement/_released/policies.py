from placement.fit.policies import CardKey, card_order
from placement.state.fullness import fullness

__all__ = ["CardKey", "card_order", "fullness"]
