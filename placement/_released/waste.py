from placement.search.least_waste.learning import MAX_SHAPES, MAX_SIZES
from placement.search.least_waste.workload import Floats
from placement.search.waste import MAX_REFIT_GAP, WasteModel

__all__ = ["MAX_REFIT_GAP", "MAX_SHAPES", "MAX_SIZES", "Floats", "WasteModel"]
