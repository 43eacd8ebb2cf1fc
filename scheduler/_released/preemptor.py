from scheduler.features.preemption.preemptor import HOLD_LASTS_S, MAX_COMPARED_NODES, Preemptor, log

__all__ = ["HOLD_LASTS_S", "MAX_COMPARED_NODES", "Preemptor", "log"]
