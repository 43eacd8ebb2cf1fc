from deviceplugin.node.instances.claims import Claim, Instances, instances_of, log

__all__ = ["Claim", "Instances", "instances_of", "log"]
