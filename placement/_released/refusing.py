from placement.fit.refusing import fits_share, refuse, shortfall

__all__ = ["fits_share", "refuse", "shortfall"]
