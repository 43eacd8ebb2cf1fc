# The values that have an effect: those of values.yaml, and HAMi v2.4's spellings. Templates cannot read that file.
image: {repository: 1, tag: 1, pullPolicy: 1}
global: {imagePullSecrets: 1, gpuHookPath: 1, managedNodeSelectorEnable: 1, managedNodeSelector: 1}
cleanup: 1
schedulerName: 1
resourceName: 1
resourceMem: 1
resourceMemPercentage: 1
resourceCores: 1
resourcePriority: 1
resourceVgpu: 1
mluResourceName: 1
resourceAliases: 1
serveMigNames: 1
legacyMetrics: 1
prometheus: {enabled: 1, rules: 1, grafanaDashboard: 1, labels: 1}
device-config: {content: 1}
devices:
  nvidia: {gpuCorePolicy: 1, libCudaLogLevel: 1}
scheduler:
  replicas: 1
  leaderElect: 1
  defaultSchedulerPolicy: {nodeSchedulerPolicy: 1, gpuSchedulerPolicy: 1}
  deviceAffinity: 1
  gpuMemoryAllocatablePerGpu: 1
  preemption: 1
  resizeNamespaces: 1
  defaultMem: 1
  defaultCores: 1
  defaultGPUNum: 1
  memoryFactor: 1
  releaseInitEarly: 1
  subtractForeignMemory: 1
  forceOverwriteDefaultScheduler: 1
  allowPrivileged: 1
  overwriteEnv: 1
  nodeLockExpire: 1
  nodeLabelSelector: 1
  nodeSelector: 1
  tolerations: 1
  priorityClassName: 1
  extender: {extraArgs: 1, resources: 1}
  kubeScheduler:
    image: {registry: 1, repository: 1, tag: 1, pullPolicy: 1}
    resources: 1
    imageTag: 1
  admissionWebhook:
    failurePolicy: 1
    namespaceSelector: 1
    objectSelector: 1
    whitelistNamespaces: 1
    exemptNamespaces: 1
    customURL: {enabled: 1, host: 1, port: 1, path: 1}
  certManager: {enabled: 1}
  trials: {enabled: 1, port: 1}
  admissionPolicy: {enabled: 1, extraWriters: 1}
  service: {httpPort: 1, monitorPort: 1}
devicePlugin:
  enabled: 1
  emulate: 1
  nvidiaNodeSelector: 1
  tolerations: 1
  priorityClassName: 1
  runtimeClassName: 1
  createRuntimeClass: 1
  nvidiaDriverRoot: 1
  pluginPath: 1
  libPath: 1
  mode: 1
  vgpu: 1
  observeOnly: 1
  optOutNamespaces: 1
  cgroupLimits: 1
  migStrategy: 1
  mig: {enabled: 1}
  mps: {enabled: 1, multiUser: 1, resources: 1}
  service: {httpPort: 1}
  deviceSplitCount: 1
  deviceMemoryScaling: 1
  deviceCoreScaling: 1
  preConfiguredDeviceMemory: 1
  enableNumaTopology: 1
  numaAlignment: 1
  rdma: 1
  checkpointLabels: 1
  checkpointAnnotations: 1
  registerFormat: 1
  hamiContainers: 1
  gdrcopyEnabled: 1
  gdsEnabled: 1
  mofedEnabled: 1
  updateStrategy: 1
  disablecorelimit: 1
  deviceListStrategy: 1
  passDeviceSpecsEnabled: 1
  nvidiaHookPath: 1
  hostPID: 1
  nodeConfiguration: {config: 1, externalConfigName: 1}
  extraArgs: 1
  extraEnvs: 1
  resources: 1
  nvidianodeSelector: 1
cambricon: {enabled: 1, nodeSelector: 1, tolerations: 1, emulate: 1, mode: 1, mlulinkPolicy: 1, virtualizationNum: 1,
  disableHealthCheck: 1, enableConsole: 1, enableDeviceType: 1, cnmonPath: 1, extraArgs: 1, resources: 1}
imagePullSecrets: 1
