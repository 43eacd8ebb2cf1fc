from placement.search.needs import Need
from placement.search.table import Columns, Mask, RoomTable

__all__ = ["Columns", "Mask", "Need", "RoomTable"]
