from placement.search.constraints import Obstacle, Particulars, obstacles

__all__ = ["Obstacle", "Particulars", "obstacles"]
