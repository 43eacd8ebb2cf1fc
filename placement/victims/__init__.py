"""Jobs, and the one search for the pods that must leave so that a job fits."""

from placement.victims.cheapest import MAX_TRIED_SETS, Cost, Eviction, Search, cheapest_eviction

__all__ = ["MAX_TRIED_SETS", "Cost", "Eviction", "Search", "cheapest_eviction"]
