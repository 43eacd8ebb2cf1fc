from placement.search.waste import MAX_REFIT_GAP, MAX_SHAPES, MAX_SIZES, Floats, WasteModel

__all__ = ["MAX_REFIT_GAP", "MAX_SHAPES", "MAX_SIZES", "Floats", "WasteModel"]
