"""One pod on one node: which cards, slices and neighbours it gets, or why none.

Start at `fit_pass`. For each container it asks `options` which devices have room, and `choices` which sets of them to
try. `refusing` says why there is none.
"""

from placement.fit.budget import MAX_BACKTRACKS, MAX_BACKTRACKS_PER_PASS
from placement.fit.fitter import Fitter

__all__ = ["MAX_BACKTRACKS", "MAX_BACKTRACKS_PER_PASS", "Fitter"]
