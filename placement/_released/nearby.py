from placement.fit.distance import distance_of
from placement.fit.nearby import companions_of, leaders_of, sized_request

__all__ = ["companions_of", "distance_of", "leaders_of", "sized_request"]
