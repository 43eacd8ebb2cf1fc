from placement.state.node import Inventory, NodeState

__all__ = ["Inventory", "NodeState"]
