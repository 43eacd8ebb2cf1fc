# Where HAMi's chart has a value for the same thing, it has the same name here.
# A security context or an affinity is laid over ours, key by key. Empty `resources` are the requests in their comment.

# Built from the Dockerfile. The tag defaults to the chart's appVersion.
image:
  repository: slicewise
  tag: ""
  digest: "" # such as sha256:...
  pullPolicy: IfNotPresent

global:
  imageRegistry: "" # replaces the registry of both images
  imagePullSecrets: []
  labels: {} # of every object but the pods
  annotations: {}
  gpuHookPath: /usr/local
  managedNodeSelectorEnable: false # add the next to scheduler.nodeLabelSelector
  managedNodeSelector: {}

cleanup: false # run only `slicewise cleanup`, on each GPU node
publishSettings: true # for the tools, in ConfigMap kube-public/slicewise, which every account may read

dra: # see docs/tasks/dra.md
  enabled: false # also serve DRA claims, from the same cards; needs Kubernetes 1.34 and a runtime with CDI
  peerClasses: true # also make the DeviceClasses of NVIDIA's driver and of HAMi-DRA, where they are absent

# See docs/tasks/platforms.md.
priorityClassQuota: true # outside kube-system, render the ResourceQuota that GKE wants for our priority classes
platform:
  openshift: false # this implies selinux.enabled
openshift:
  securityContextConstraints: # of the DaemonSets
    create: true
    name: slicewise-node
selinux:
  enabled: false # run the DaemonSets as spc_t, and label the files that they hand to containers
  type: container_file_t
  level: s0

schedulerName: hami-scheduler
resourceName: nvidia.com/gpu
resourceMem: nvidia.com/gpumem
resourceMemPercentage: nvidia.com/gpumem-percentage
resourceCores: nvidia.com/gpucores
resourcePriority: nvidia.com/priority
resourceVgpu: k8s.amazonaws.com/vgpu # "" leaves its pods to AWS's own plugin
mluResourceName: cambricon.com/vmlu # one more name for cambricon.com/mlu
mluResourceMem: cambricon.com/mlu.smlu.vmemory
mluResourceCores: cambricon.com/mlu.smlu.vcore
resourceAliases: {} # more names for a count resource, such as {example.com/gpu: nvidia.com/gpu}
serveMigNames: true # false leaves nvidia.com/mig-* to another plugin

# See docs/reference/vendors.md, which also has each one's values.
vendors: [] # the other vendors whose devices we schedule, or [all]
vendorsAsInHami: false # turn on those that HAMi's chart has on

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
  drainFailedCards: false # evict the pods of a card whose hardware has failed
  gangs:
    enabled: true # start the pods of a gang all together or not at all
    levels: [] # the node labels of blocks and racks, the widest first
    mendTimeout: 0s # evict a gang's survivors once a replacement has had no room for this long; 0s is never
  queues: # guarantees, limits and reservations; give at most one of these
    config: {} # what queues.yaml holds, such as {reserveAfter: 10m}; Helm sorts its pools by name
    text: "" # the same as text, for --set-file
    existingConfigMap: "" # one of your own in the release's namespace, with the key queues.yaml
  advertiseShares: false # put gpumem and gpucores in each node's allocatable, for Kueue's topology mode
  defrag: # only pods that opt in with slicewise.io/movable are moved
    enabled: false # move a few if that lets a waiting job start
    after: 2m # how long the job must have waited
    emptyNodes:
      schedule: "" # when to run `slicewise defrag --apply`, as for a CronJob, such as "0 3 * * *"
      maxMoves: 20
  usage:
    interval: 5m # between writes of the totals; 0s records nothing
    labels: [] # up to 4 labels of pods to keep totals by
  takeOverSchedulers: [] # pods that name one of these, such as volcano or kai-scheduler, come to us
  foreignNodes: true # place pods of whole cards on nodes that run NVIDIA's own plugin
  resizeNamespaces: [] # whose pods may resize their shares; ["*"] is all
  defaultMem: 0 # MiB for a container that names no memory; 0 is the whole card
  defaultCores: 0
  defaultGPUNum: 1 # cards for a container that names only memory or cores
  memoryFactor: 1 # MiB per unit of the memory resource
  releaseInitEarly: false # free init containers' room once they have succeeded
  subtractForeignMemory: false # count memory that is held outside our pods as taken
  podMetrics: true # false leaves out the series of each pod
  forceOverwriteDefaultScheduler: true
  allowPrivileged: false # admit GPU pods that have a privileged container
  allowPrivilegedNamespaces: [] # the same, in these namespaces only
  overwriteEnv: false # hide the cards from containers that ask for none
  nodeLockExpire: 5m
  bindTimeoutSeconds: 30 # how long kube-scheduler waits for us; raise it where many pods queue for a slow node
  nodeLabelSelector: {} # manage only the nodes with these labels
  metricsBindAddress: ":9395"
  nodeName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []
  priorityClassName: system-cluster-critical
  podLabels: {}
  podAnnotations: {}
  podSecurityContext: {}
  extender:
    extraArgs: []
    extraEnvs: []
    resources: {} # 100m and 256Mi
    securityContext: {}
  kubeScheduler:
    image:
      registry: registry.k8s.io
      repository: kube-scheduler
      tag: "" # defaults to the cluster's version
      digest: ""
      pullPolicy: IfNotPresent
      pullSecrets: []
    extraArgs: [] # such as --feature-gates=GenericWorkload=true
    dynamicResources: true # false if a DeviceClass maps one of our resources; our pods can then have no ResourceClaims
    metrics:
      enabled: false # over TLS, to accounts that may get /metrics
      port: 10259
    resources: {} # 100m and 128Mi
    securityContext: {}
  admissionWebhook:
    enabled: true # without it, each GPU pod must name the scheduler
    failurePolicy: Fail # for pods that ask for GPUs; no other pod waits on the webhook
    annotations: {}
    manageNamespaceSelector: true # false leaves that field to the platform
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
    type: ClusterIP # or NodePort or LoadBalancer, for customURL
    httpPort: 443
    httpTargetPort: 10250 # the webhook's port in the pod; private GKE lets the control plane reach this one
    schedulerPort: 31998 # its node port
    monitorPort: 31993 # the metrics, also as a node port
    labels: {}
    annotations: {}

devicePlugin:
  enabled: true
  emulate: "" # such as 2xA100-40GB: no GPU is needed, and none is used
  nvidiaNodeSelector:
    gpu: "on"
  useNvidiaNodeSelector: true # false leaves those labels to HAMi's plugin
  nodeSelector: {} # more labels that a node must have
  tolerations:
    - key: nvidia.com/gpu
      operator: Exists
      effect: NoSchedule
  affinity: {}
  priorityClassName: system-node-critical
  podLabels: {}
  podAnnotations: {}
  podSecurityContext: {}
  securityContext: {}
  probes:
    enabled: true
  runtimeClassName: "" # for our own pods on GPU nodes
  workloadRuntimeClassName: auto # for GPU pods that have none; auto is the one above, or none under the CDI strategies
  createRuntimeClass: false
  nriManagementDevice: false # get the driver from the GPU Operator's NRI plugin, in place of a runtime class
  nvidiaDriverRoot: null # such as /run/nvidia/driver under the GPU Operator
  pluginPath: /var/lib/kubelet/device-plugins
  podResourcesPath: "" # ROOT/pod-resources, for a kubelet with --root-dir; else it is beside pluginPath
  libPath: null # a host folder for the limiter, if the kubelet's is mounted noexec
  mode: hami-core # or mps, or mig; the node config can set it per node and per card
  vgpu: 0 # from 1 to 48: also serve so many k8s.amazonaws.com/vgpu of each card
  observeOnly: false # count what would be refused or delayed, and let it pass
  optOutNamespaces: [] # whose pods may switch their limits off; ["*"] is all
  cgroupLimits: true # also set the driver's own memory limits, which takes CAP_SYS_ADMIN
  migStrategy: none # single or mixed: serve the MIG instances that exist
  mig:
    enabled: false # give the plugin the privileges for MIG even if `mode` is not mig
    destroyForeign: false # on cards in mode mig, destroy the idle instances that another plugin left
  mps:
    enabled: false # run the daemon's pods even if `mode` is not mps
    multiUser: false # serve clients of different users at once, if the driver can
    affinity: {} # else the plugin's
    podLabels: {}
    podAnnotations: {}
    podSecurityContext: {}
    securityContext: {}
    resources: {} # 50m and 128Mi
  service:
    type: ClusterIP
    httpPort: 31992 # the monitor's metrics, also as a node port
    labels: {}
    annotations: {}
  deviceSplitCount: 10
  deviceMemoryScaling: 1
  deviceCoreScaling: 1
  memoryMargin: 0 # MiB of each card to leave unregistered, besides what the driver keeps
  preConfiguredDeviceMemory: 0 # MiB of a card whose memory NVML cannot report
  enableNumaTopology: false # tell the kubelet each device's NUMA node
  numaAlignment: preferred # if it picks another than the scheduler: none, preferred (warn) or required (fail the pod)
  rdma: false # also hand out the node's RDMA NICs
  checkpointLabels: [] # the keys of pods to keep in the checkpoint, and to report
  checkpointAnnotations: []
  idleAfter: 30m # a pod that has not used its cards for so long is idle; 0s reports no activity
  registerFormat: json # or text, for HAMi's scheduler up to v2.7
  hamiContainers: false # lift the priority blocks that HAMi's monitor left on its pods
  gdrcopyEnabled: false
  gdsEnabled: false
  mofedEnabled: false
  updateStrategy: {}
  disablecorelimit: false
  # auto is CDI where the runtime is known to honour it, else envvar: see docs/concepts/runtimes.md.
  deviceListStrategy: auto # or a comma list of envvar, volume-mounts, cdi-annotations and cdi-cri
  # Under auto and CDI, the agent asks containerd here whether CDI is on. The socket is root on the node; "" leaves it out.
  runtimeSocket: /run/containerd/containerd.sock
  passDeviceSpecsEnabled: false
  nvidiaHookPath: null # nvidia-cdi-hook on the host, for the CDI strategies
  hostPID: true # lets the plugin tell which pod a GPU process is in
  hostNetwork: false
  nodeConfiguration: # a change restarts only the agents whose entry it changes
    config: '{"nodeconfig": []}'
    externalConfigName: "" # an existing ConfigMap with the key config.json
  extraArgs: []
  extraEnvs: []
  resources: {} # 50m and 128Mi

# A second DaemonSet, for nodes with Cambricon MLUs. Its options but for `mode` also apply to the one above.
cambricon:
  enabled: false
  nodeSelector:
    mlu: "on"
  tolerations: []
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  podSecurityContext: {}
  securityContext: {}
  emulate: "" # such as 8xMLU290
  mode: default # or env-share, sriov, topology-aware, mlu-share or dynamic-smlu
  mlulinkPolicy: best-effort # or restricted, or guaranteed
  virtualizationNum: 1 # shares of a card in modes env-share and sriov
  disableHealthCheck: false
  enableConsole: false
  enableDeviceType: false # name the resource after the model, such as cambricon.com/mlu370
  cnmonPath: "" # mount the host's cnmon from here
  extraArgs: []
  resources: {} # 50m and 128Mi
