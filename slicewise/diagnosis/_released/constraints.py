from placement.search.constraints import Obstacle, obstacles
from placement.search.constraints import PodConstraints as Particulars
from protocol.objects import Taint
from protocol.selectors import NodeTerm

__all__ = ["NodeTerm", "Obstacle", "Particulars", "Taint", "obstacles"]
