from slicewise.config.gc_tuning import keep_pauses_short

__all__ = ["keep_pauses_short"]
