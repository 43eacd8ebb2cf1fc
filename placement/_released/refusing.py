from placement.fit.refusing import refuse
from placement.fit.shortfalls import fits_share, shortfall

__all__ = ["fits_share", "refuse", "shortfall"]
