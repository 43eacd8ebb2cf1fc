# For a cluster that moves from NVIDIA's plugin node by node: see docs/tasks/beside-nvidia.md. Give this file last.
devicePlugin:
  nvidiaNodeSelector:
    gpu: null
  nodeSelector:
    nvidia.com/gpu.deploy.device-plugin: null # the GPU Operator's plugin keeps the nodes with this label
    slicewise.io/plugin: "on"
