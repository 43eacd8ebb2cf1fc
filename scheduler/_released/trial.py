from scheduler.extender.trial import run_trial

__all__ = ["run_trial"]
