"""One pod on one node: which cards, slices and neighbours it gets, or why none."""

from placement.fit.fit_pass import MAX_BACKTRACKS, MAX_BACKTRACKS_PER_PASS
from placement.fit.fitter import Fitter

__all__ = ["MAX_BACKTRACKS", "MAX_BACKTRACKS_PER_PASS", "Fitter"]
