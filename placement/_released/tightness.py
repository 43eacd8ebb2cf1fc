from placement.fit.tightness import MAX_RANKED_SETS, Level, RankedSets, Tightness, best_tightness, level_of, ranked_sets

__all__ = ["MAX_RANKED_SETS", "Level", "RankedSets", "Tightness", "best_tightness", "level_of", "ranked_sets"]
