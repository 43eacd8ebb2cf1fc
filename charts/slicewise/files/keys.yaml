# What templates/_values.tpl needs to know of the values. Templates can read neither values.yaml nor the schema.

# Each value that has an effect, with what it means to leave it out. That happens with `null`, and under
# `helm upgrade --reuse-values`, so a new value has its default here. This also gives its type. {} takes any keys.
fallbacks:
  image: { repository: slicewise, tag: "", digest: "", pullPolicy: IfNotPresent }
  global:
    imageRegistry: ""
    imagePullSecrets: []
    labels: {}
    annotations: {}
    gpuHookPath: /usr/local
    managedNodeSelectorEnable: false
    managedNodeSelector: {}
  imagePullSecrets: [] # HAMi up to v2.6
  cleanup: false
  publishSettings: true
  dra: { enabled: false, peerClasses: true }
  priorityClassQuota: true
  platform: { openshift: false }
  openshift:
    securityContextConstraints: { create: true, name: slicewise-node }
  selinux: { enabled: false, type: container_file_t, level: s0 }
  schedulerName: hami-scheduler
  resourceName: nvidia.com/gpu
  resourceMem: nvidia.com/gpumem
  resourceMemPercentage: nvidia.com/gpumem-percentage
  resourceCores: nvidia.com/gpucores
  resourcePriority: nvidia.com/priority
  resourceVgpu: k8s.amazonaws.com/vgpu
  mluResourceName: cambricon.com/vmlu
  mluResourceMem: cambricon.com/mlu.smlu.vmemory
  mluResourceCores: cambricon.com/mlu.smlu.vcore
  resourceAliases: {}
  vendors: [] # Theirs are settled by templates/_vendors.tpl.
  vendorsAsInHami: false
  serveMigNames: false
  legacyMetrics: false
  prometheus: { enabled: false, rules: false, grafanaDashboard: false, labels: {} }
  device-config: { content: "" }
  devices:
    nvidia: { gpuCorePolicy: default, libCudaLogLevel: 1 }
  scheduler:
    replicas: 2
    leaderElect: false
    defaultSchedulerPolicy: { nodeSchedulerPolicy: binpack, gpuSchedulerPolicy: spread }
    deviceAffinity: preferred
    gpuMemoryAllocatablePerGpu: 100
    preemption: false
    drainFailedCards: false
    gangs: { enabled: true, levels: [], mendTimeout: 0s }
    queues: { config: {}, text: "", existingConfigMap: "" }
    advertiseShares: false
    defrag: { enabled: false, after: 2m, emptyNodes: { schedule: "", maxMoves: 20 } }
    usage: { interval: 5m, labels: [] }
    takeOverSchedulers: []
    foreignNodes: true
    resizeNamespaces: []
    defaultMem: 0
    defaultCores: 0
    defaultGPUNum: 1
    memoryFactor: 1
    releaseInitEarly: false
    subtractForeignMemory: false
    podMetrics: true
    forceOverwriteDefaultScheduler: false
    allowPrivileged: false
    allowPrivilegedNamespaces: []
    overwriteEnv: false
    nodeLockExpire: 5m
    bindTimeoutSeconds: 30
    nodeLabelSelector: {}
    metricsBindAddress: ":9395"
    nodeName: ""
    nodeSelector: {}
    tolerations: []
    affinity: {}
    topologySpreadConstraints: []
    priorityClassName: ""
    podLabels: {}
    podAnnotations: {}
    podSecurityContext: {}
    extender: { extraArgs: [], extraEnvs: [], resources: {}, securityContext: {} }
    kubeScheduler:
      image: { registry: "", repository: kube-scheduler, tag: "", digest: "", pullPolicy: IfNotPresent, pullSecrets: [] }
      extraArgs: []
      extraNewArgs: [] # HAMi's name for them
      dynamicResources: true
      metrics: { enabled: false, port: 10259 }
      resources: {}
      securityContext: {}
    admissionWebhook:
      enabled: true
      failurePolicy: Fail
      annotations: {}
      manageNamespaceSelector: true
      namespaceSelector: {}
      objectSelector: {}
      whitelistNamespaces: []
      exemptNamespaces: []
      customURL: { enabled: false, host: 127.0.0.1, port: 31998, path: /webhook }
    certManager: { enabled: false }
    trials: { enabled: false, port: 8090 }
    admissionPolicy: { enabled: false, extraWriters: [] }
    service:
      type: ClusterIP
      httpPort: 443
      httpTargetPort: 10250
      schedulerPort: 31998
      monitorPort: 31993
      labels: {}
      annotations: {}
  devicePlugin:
    enabled: false
    emulate: ""
    nvidiaNodeSelector: {}
    nvidianodeSelector: {} # HAMi up to v2.6
    useNvidiaNodeSelector: true
    nodeSelector: {}
    tolerations: []
    affinity: {}
    priorityClassName: ""
    podLabels: {}
    podAnnotations: {}
    podSecurityContext: {}
    securityContext: {}
    probes: { enabled: true }
    runtimeClassName: ""
    workloadRuntimeClassName: auto
    createRuntimeClass: false
    nriManagementDevice: false
    nvidiaDriverRoot: ""
    pluginPath: /var/lib/kubelet/device-plugins
    podResourcesPath: ""
    libPath: ""
    mode: hami-core
    vgpu: 0
    observeOnly: false
    optOutNamespaces: []
    cgroupLimits: false
    migStrategy: none
    mig: { enabled: false, destroyForeign: false }
    mps:
      enabled: false
      multiUser: false
      affinity: {}
      podLabels: {}
      podAnnotations: {}
      podSecurityContext: {}
      securityContext: {}
      resources: {}
    service: { type: ClusterIP, httpPort: 31992, labels: {}, annotations: {} }
    deviceSplitCount: 10
    deviceMemoryScaling: 1
    deviceCoreScaling: 1
    memoryMargin: 0
    preConfiguredDeviceMemory: 0
    enableNumaTopology: false
    numaAlignment: preferred
    rdma: false
    checkpointLabels: []
    checkpointAnnotations: []
    idleAfter: 30m
    registerFormat: json
    hamiContainers: false
    gdrcopyEnabled: false
    gdsEnabled: false
    mofedEnabled: false
    updateStrategy: {}
    disablecorelimit: false
    deviceListStrategy: auto
    runtimeSocket: /run/containerd/containerd.sock
    passDeviceSpecsEnabled: false
    nvidiaHookPath: ""
    hostPID: false
    hostNetwork: false
    nodeConfiguration: { config: '{"nodeconfig": []}', externalConfigName: "" }
    extraArgs: []
    extraEnvs: []
    resources: {}
  cambricon:
    enabled: false
    nodeSelector: {}
    tolerations: []
    affinity: {}
    podLabels: {}
    podAnnotations: {}
    podSecurityContext: {}
    securityContext: {}
    emulate: ""
    mode: default
    mlulinkPolicy: best-effort
    virtualizationNum: 1
    disableHealthCheck: false
    enableConsole: false
    enableDeviceType: false
    cnmonPath: ""
    extraArgs: []
    resources: {}

# Other spellings in HAMi's charts, and ours. If ours is changed from its default, it wins.
spellings:
  # Up to v2.6
  scheduler.kubeScheduler.imageTag: scheduler.kubeScheduler.image.tag
  scheduler.kubeScheduler.imagePullPolicy: scheduler.kubeScheduler.image.pullPolicy
  scheduler.customWebhook.enabled: scheduler.admissionWebhook.customURL.enabled
  scheduler.customWebhook.host: scheduler.admissionWebhook.customURL.host
  scheduler.customWebhook.port: scheduler.admissionWebhook.customURL.port
  scheduler.customWebhook.path: scheduler.admissionWebhook.customURL.path
  scheduler.customWebhook.whitelistNamespaces: scheduler.admissionWebhook.whitelistNamespaces
  # From v2.11 on
  devices.nvidia.resourceCountName: resourceName
  devices.nvidia.resourceMemoryName: resourceMem
  devices.nvidia.resourceMemoryPercentageName: resourceMemPercentage
  devices.nvidia.resourceCoreName: resourceCores
  devices.nvidia.resourcePriorityName: resourcePriority
  devices.nvidia.defaultMemory: scheduler.defaultMem
  devices.nvidia.defaultCores: scheduler.defaultCores
  devices.nvidia.defaultGPUNum: scheduler.defaultGPUNum
  devices.nvidia.memoryFactor: scheduler.memoryFactor
  devices.nvidia.deviceSplitCount: devicePlugin.deviceSplitCount
  devices.nvidia.deviceMemoryScaling: devicePlugin.deviceMemoryScaling
  devices.nvidia.deviceCoreScaling: devicePlugin.deviceCoreScaling
  devices.nvidia.preConfiguredDeviceMemory: devicePlugin.preConfiguredDeviceMemory
  devices.nvidia.enableNumaTopology: devicePlugin.enableNumaTopology
  devices.nvidia.runtimeClassName: devicePlugin.runtimeClassName
  devices.nvidia.createRuntimeClass: devicePlugin.createRuntimeClass
  devices.nvidia.adoptExistingMIGInstances: devicePlugin.mig.destroyForeign
  devices.cambricon.resourceCountName: mluResourceName
  devices.cambricon.resourceMemoryName: mluResourceMem
  devices.cambricon.resourceCoreName: mluResourceCores

# Of every number but the ports. These are not in the schema, since `--set` gives 1.5 as a string.
ranges:
  scheduler.bindTimeoutSeconds: { least: 5, most: 600 }
  devices.nvidia.libCudaLogLevel: { least: 0, most: 4 }
  scheduler.replicas: { least: 0, most: 1000 }
  scheduler.defrag.emptyNodes.maxMoves: { least: 1, most: 2000 }
  scheduler.gpuMemoryAllocatablePerGpu: { least: 1, most: 999999 }
  scheduler.defaultMem: { least: 0, most: 999999 }
  scheduler.defaultCores: { least: 0, most: 100 }
  scheduler.defaultGPUNum: { least: 0, most: 128 }
  scheduler.memoryFactor: { least: 0, most: 999999 }
  devicePlugin.vgpu: { least: 0, most: 48 }
  devicePlugin.deviceSplitCount: { least: 1, most: 500 }
  devicePlugin.deviceMemoryScaling: { least: 0.01, most: 1000, fractions: true }
  devicePlugin.deviceCoreScaling: { least: 0.01, most: 1000, fractions: true }
  devicePlugin.memoryMargin: { least: 0, most: 999999 }
  devicePlugin.preConfiguredDeviceMemory: { least: 0, most: 999999 }
  cambricon.virtualizationNum: { least: 1, most: 500 }
