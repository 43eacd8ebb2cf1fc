from deviceplugin.node.instances import Claim, Instances, instances_of, log

__all__ = ["Claim", "Instances", "instances_of", "log"]
