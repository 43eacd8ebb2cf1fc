# 3000 MiB and 30% of the compute of one card. Other pods can have the rest.
apiVersion: v1
kind: Pod
metadata:
  name: share
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.36
      command: [sh, -c, "find /dev | grep -E 'nvidia|gpus/'; env | grep -E '^(NVIDIA|CUDA)_' | sort; sleep 86400"]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 3000 # MiB
          nvidia.com/gpucores: 30 # percent
