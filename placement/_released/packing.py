from placement.fit.packing import partition_sets, room

__all__ = ["partition_sets", "room"]
