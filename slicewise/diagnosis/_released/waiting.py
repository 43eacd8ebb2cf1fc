from slicewise.cluster.waiting import Explanation, explain_waiting

__all__ = ["Explanation", "explain_waiting"]
