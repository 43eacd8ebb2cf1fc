from placement.search.verdicts import Verdicts

__all__ = ["Verdicts"]
