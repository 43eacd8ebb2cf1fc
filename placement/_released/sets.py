from placement.fit.sets import Option, device_sets, groups

__all__ = ["Option", "device_sets", "groups"]
