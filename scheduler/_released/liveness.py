from scheduler.service.liveness import ASK_INTERVAL_S, WRITE_SPACING_S, Liveness, log
from scheduler.settings import ANSWER_TIMEOUT_S

__all__ = ["ANSWER_TIMEOUT_S", "ASK_INTERVAL_S", "WRITE_SPACING_S", "Liveness", "log"]
