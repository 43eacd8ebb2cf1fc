"""The gRPC methods that the kubelet calls on a DRA plugin."""

from deviceplugin import dra_pb2 as pb
from deviceplugin.node.rpc import Method

PLUGIN_TYPE = "DRAPlugin"
PLUGIN_SERVICE = "v1.DRAPlugin"
HEALTH_SERVICES = ("v1.DRAResourceHealth", "v1alpha1.DRAResourceHealth")

_REGISTRATION = "pluginregistration.Registration"
_PLUGIN = f"k8s.io.kubelet.pkg.apis.dra.{PLUGIN_SERVICE}"

GET_INFO = Method(_REGISTRATION, "GetInfo", pb.Nothing, pb.PluginInfo)
NOTIFY = Method(_REGISTRATION, "NotifyRegistrationStatus", pb.RegistrationStatus, pb.Nothing)
PREPARE = Method(_PLUGIN, "NodePrepareResources", pb.Claims, pb.PrepareResponse)
UNPREPARE = Method(_PLUGIN, "NodeUnprepareResources", pb.Claims, pb.UnprepareResponse)
WATCH_HEALTH = tuple(Method(service, "NodeWatchResources", pb.Nothing, pb.HealthReport) for service in HEALTH_SERVICES)
