# For a cluster whose driver and container toolkit come from NVIDIA's GPU Operator: see docs/installing.md.
devicePlugin:
  nvidiaDriverRoot: /run/nvidia/driver
  nvidiaHookPath: /usr/local/nvidia/toolkit/nvidia-cdi-hook
  runtimeClassName: nvidia
  nvidiaNodeSelector:
    gpu: null
    # The operator changes this label while it upgrades a node's driver, and so stops our agent for that time.
    nvidia.com/gpu.deploy.device-plugin: "true"
