# Add this to Kueue's own Configuration (its ConfigMap kueue-manager-config), and restart Kueue.
# gpumem and gpucores are of each card, and Kueue would count them once for each pod.
resources:
  transformations:
    - input: nvidia.com/gpumem
      strategy: Replace
      multiplyBy: nvidia.com/gpu
      outputs: {nvidia.com/total-gpumem: 1}
    - input: nvidia.com/gpucores
      strategy: Replace
      multiplyBy: nvidia.com/gpu
      outputs: {nvidia.com/total-gpucores: 1}
