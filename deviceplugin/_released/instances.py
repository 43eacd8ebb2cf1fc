from deviceplugin.node.instances.claims import Claim, Instances, instances_of, log
from vendors.common.driver import OccupiedError

__all__ = ["Claim", "Instances", "OccupiedError", "instances_of", "log"]
