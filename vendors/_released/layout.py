from vendors.common.layout import CardGroup, emulated_place, one_by_one, read_layout

__all__ = ["CardGroup", "emulated_place", "one_by_one", "read_layout"]
