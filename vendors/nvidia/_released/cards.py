from vendors.nvidia.hardware.cards import LIBRARY_FOLDERS, Card, CardSource

__all__ = ["LIBRARY_FOLDERS", "Card", "CardSource"]
