from placement.search.table import Columns, Mask, Need, RoomTable

__all__ = ["Columns", "Mask", "Need", "RoomTable"]
