# For a cluster whose driver and container toolkit come from NVIDIA's GPU Operator: see docs/tasks/installing.md.
devicePlugin:
  nvidiaDriverRoot: /run/nvidia/driver
  nvidiaHookPath: /usr/local/nvidia/toolkit/nvidia-cdi-hook
  # The operator's runtime knows no single card by a variable. Its class is for our own pods, which need them all.
  deviceListStrategy: cdi-annotations,cdi-cri
  runtimeClassName: nvidia
  nvidiaNodeSelector:
    gpu: null
  nodeSelector:
    # The operator changes this label while it upgrades a node's driver, and so stops our agent for that time.
    nvidia.com/gpu.deploy.device-plugin: "true"
