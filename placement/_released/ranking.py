from placement.search.ranking import MAX_COMPARED_NODES, Fit, Ranking, Scores

__all__ = ["MAX_COMPARED_NODES", "Fit", "Ranking", "Scores"]
