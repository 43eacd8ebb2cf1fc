# 8000 MiB on each of two cards that share a NUMA node.
apiVersion: v1
kind: Pod
metadata:
  name: two-cards
  annotations:
    nvidia.com/numa-bind: "true"
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.36
      command: [sh, -c, "find /dev | grep -E 'nvidia|gpus/'; env | grep -E '^(NVIDIA|CUDA)_' | sort; sleep 86400"]
      resources:
        limits:
          nvidia.com/gpu: 2
          nvidia.com/gpumem: 8000
          nvidia.com/gpucores: 20
