"""Annotation keys that all device families share. A family's own keys are in its description."""

from enum import StrEnum

LONGEST_LABEL = 63

# On nodes.
NODE_LOCK = "hami.io/mutex.lock"
DEVICE_CORDON = "hami.io/device-cordon"
ASSOCIATED_DEVICES = "slicewise.io/node-associated-devices"
DEVICE_USE = "slicewise.io/node-device-use"
DISAGREEMENTS = "slicewise.io/node-disagreements"
DEVICE_TREE = "slicewise.io/node-device-tree"

# A label on our own pods.
SCHEDULER_ROLE = "hami.io/scheduler-role"

# On pods, set by users.
NODE_POLICY = "hami.io/node-scheduler-policy"
CARD_POLICY = "hami.io/gpu-scheduler-policy"
CARD_WEIGHTS = "hami.io/device-scoring-weights"
DEVICE_AFFINITY = "slicewise.io/device-affinity"
NUMA_ALIGNMENT = "slicewise.io/numa-alignment"
RESIZE = "slicewise.io/resize"
MOVABLE = "slicewise.io/movable"

# On a static pod's copy in the API server, by its kubelet.
MIRROR = "kubernetes.io/config.mirror"

# On pods, written by the system.
ASSIGNED_NODE = "hami.io/vgpu-node"
ASSIGNED_TIME = "hami.io/vgpu-time"
BIND_TIME = "hami.io/bind-time"
BIND_PHASE = "hami.io/bind-phase"
RETRY = "slicewise.io/retry"
QUOTA_SCOPE = "slicewise.io/quota-scope"
QUEUE_RECORD = "slicewise.io/queue-record"
NOMINATION = "slicewise.io/nomination"
RESIZE_STATUS = "slicewise.io/resize-status"
ADOPTED = "slicewise.io/adopted"
POD_USE = "slicewise.io/device-use"
ACTIVITY = "slicewise.io/activity"

SYSTEM_POD_ANNOTATIONS = frozenset(
    {ASSIGNED_NODE, ASSIGNED_TIME, BIND_TIME, BIND_PHASE, RETRY, QUOTA_SCOPE, QUEUE_RECORD, NOMINATION, RESIZE_STATUS}
)


class BindPhase(StrEnum):
    ALLOCATING = "allocating"
    SUCCESS = "success"
    FAILED = "failed"
