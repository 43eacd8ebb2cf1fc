# Where HAMi's chart has a value for the same thing, it has the same name here.

# Built from the Dockerfile. The tag defaults to the chart's appVersion.
image:
  repository: slicewise
  tag: ""
  pullPolicy: IfNotPresent

global:
  imagePullSecrets: []
  gpuHookPath: /usr/local
  managedNodeSelectorEnable: false # add the next to scheduler.nodeLabelSelector
  managedNodeSelector: {}

cleanup: false # run only `slicewise cleanup`, on each GPU node

schedulerName: hami-scheduler
resourceName: nvidia.com/gpu
resourceMem: nvidia.com/gpumem
resourceMemPercentage: nvidia.com/gpumem-percentage
resourceCores: nvidia.com/gpucores
resourcePriority: nvidia.com/priority
resourceVgpu: k8s.amazonaws.com/vgpu # "" leaves its pods to AWS's own plugin
mluResourceName: cambricon.com/vmlu # one more name for cambricon.com/mlu
resourceAliases: {} # more names for a count resource, such as {example.com/gpu: nvidia.com/gpu}
serveMigNames: true # false leaves nvidia.com/mig-* to another plugin

legacyMetrics: false # also export HAMi's older metric names
prometheus:
  enabled: false # render ServiceMonitors
  rules: false # render a PrometheusRule with our alerts
  grafanaDashboard: false # render a ConfigMap for Grafana's sidecar
  labels: {}

device-config:
  content: "" # replaces the device config that the values below make

devices:
  nvidia:
    gpuCorePolicy: default # default, force or disable
    libCudaLogLevel: 1

scheduler:
  replicas: 2
  leaderElect: true
  defaultSchedulerPolicy:
    nodeSchedulerPolicy: binpack # or spread, or least-waste
    gpuSchedulerPolicy: spread
  deviceAffinity: preferred # whether a container's cards are close: none, preferred or required
  gpuMemoryAllocatablePerGpu: 100 # how much of Katalyst's gpu_memory a card has
  preemption: false # evict pods of lower priority to make room on the cards
  resizeNamespaces: [] # whose pods may resize their shares; ["*"] is all
  defaultMem: 0 # MiB for a container that names no memory; 0 is the whole card
  defaultCores: 0
  defaultGPUNum: 1 # cards for a container that names only memory or cores
  memoryFactor: 1 # MiB per unit of the memory resource
  releaseInitEarly: false # free init containers' room once they have succeeded
  subtractForeignMemory: false # count memory that is held outside our pods as taken
  forceOverwriteDefaultScheduler: true
  allowPrivileged: false # admit GPU pods that have a privileged container
  overwriteEnv: false # hide the cards from containers that ask for none
  nodeLockExpire: 5m
  nodeLabelSelector: {} # manage only the nodes with these labels
  nodeSelector: {}
  tolerations: []
  priorityClassName: system-cluster-critical
  extender:
    extraArgs: []
    resources: {}
  kubeScheduler:
    image:
      registry: registry.k8s.io
      repository: kube-scheduler
      tag: "" # defaults to the cluster's version
      pullPolicy: IfNotPresent
    resources: {}
  admissionWebhook:
    failurePolicy: Fail # for pods that ask for GPUs; no other pod waits on the webhook
    namespaceSelector: {} # narrow the webhook further, like objectSelector
    objectSelector: {}
    whitelistNamespaces: [] # never sent to the webhook
    # Under overwriteEnv, pods without a GPU request keep seeing the cards here and in the release's namespace.
    exemptNamespaces: [kube-system, gpu-operator]
    customURL: # call this address instead of the Service
      enabled: false
      host: 127.0.0.1
      port: 31998
      path: /webhook
  certManager:
    enabled: false # have cert-manager issue the webhook's certificate, in place of the scheduler
  trials:
    enabled: false # answer an autoscaler's trials on the Service
    port: 8090
  admissionPolicy:
    enabled: true
    # Who else may write assignments, such as system:serviceaccount:kube-system:hami-device-plugin.
    extraWriters: []
  service:
    httpPort: 443
    monitorPort: 31993

devicePlugin:
  enabled: true
  emulate: "" # such as 2xA100-40GB: no GPU is needed, and none is used
  nvidiaNodeSelector:
    gpu: "on"
  tolerations:
    - key: nvidia.com/gpu
      operator: Exists
      effect: NoSchedule
  priorityClassName: system-node-critical
  runtimeClassName: "" # for the plugin, and for GPU pods that have none
  createRuntimeClass: false
  nvidiaDriverRoot: null # such as /run/nvidia/driver under the GPU Operator
  pluginPath: /var/lib/kubelet/device-plugins
  libPath: null # a host folder for the limiter, if the kubelet's is mounted noexec
  mode: hami-core # or mps, or mig; the node config can set it per node and per card
  vgpu: 0 # from 1 to 48: also serve so many k8s.amazonaws.com/vgpu of each card
  observeOnly: false # count what would be refused or delayed, and let it pass
  optOutNamespaces: [] # whose pods may switch their limits off; ["*"] is all
  cgroupLimits: true # also set the driver's own memory limits, which takes CAP_SYS_ADMIN
  migStrategy: none # single or mixed: serve the MIG instances that exist
  mig:
    enabled: false # give the plugin the privileges for MIG even if `mode` is not mig
  mps:
    enabled: false # run the daemon's pods even if `mode` is not mps
    multiUser: false # serve clients of different users at once, if the driver can
    resources: {}
  service:
    httpPort: 31992 # the monitor's metrics
  deviceSplitCount: 10
  deviceMemoryScaling: 1
  deviceCoreScaling: 1
  preConfiguredDeviceMemory: 0 # MiB of a card whose memory NVML cannot report
  enableNumaTopology: false # tell the kubelet each device's NUMA node
  numaAlignment: preferred # if it picks another than the scheduler: none, preferred (warn) or required (fail the pod)
  rdma: false # also hand out the node's RDMA NICs
  checkpointLabels: [] # the keys of pods to keep in the checkpoint, and to report
  checkpointAnnotations: []
  registerFormat: json # or text, for HAMi's scheduler up to v2.7
  hamiContainers: false # lift the priority blocks that HAMi's monitor left on its pods
  gdrcopyEnabled: false
  gdsEnabled: false
  mofedEnabled: false
  updateStrategy: {}
  disablecorelimit: false
  deviceListStrategy: envvar # a comma list of envvar, volume-mounts, cdi-annotations and cdi-cri
  passDeviceSpecsEnabled: false
  nvidiaHookPath: null # nvidia-cdi-hook on the host, for the CDI strategies
  hostPID: true # lets the plugin tell which pod a GPU process is in
  nodeConfiguration:
    config: '{"nodeconfig": []}'
    externalConfigName: "" # an existing ConfigMap with the key config.json
  extraArgs: []
  extraEnvs: []
  resources: {}

# A second DaemonSet, for nodes with Cambricon MLUs. Its options but for `mode` also apply to the one above.
cambricon:
  enabled: false
  nodeSelector:
    mlu: "on"
  tolerations: []
  emulate: "" # such as 8xMLU290
  mode: default # or env-share, sriov, topology-aware, mlu-share or dynamic-smlu
  mlulinkPolicy: best-effort # or restricted, or guaranteed
  virtualizationNum: 1 # shares of a card in modes env-share and sriov
  disableHealthCheck: false
  enableConsole: false
  enableDeviceType: false # name the resource after the model, such as cambricon.com/mlu370
  cnmonPath: "" # mount the host's cnmon from here
  extraArgs: []
  resources: {}
