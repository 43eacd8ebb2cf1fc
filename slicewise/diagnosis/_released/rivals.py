from slicewise.diagnosis.hami.switch import check_switch
from slicewise.diagnosis.nodes.competitors import check_competitors

__all__ = ["check_competitors", "check_switch"]
