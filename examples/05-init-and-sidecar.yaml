# A sidecar, an init container and an app. On one card, 7000 MiB is booked: the most that runs at once.
apiVersion: v1
kind: Pod
metadata:
  name: pipeline
  annotations:
    hami.io/gpu-scheduler-policy: binpack
spec:
  terminationGracePeriodSeconds: 1
  initContainers:
    - name: exporter
      restartPolicy: Always
      image: busybox:1.36
      command: [sh, -c, "find /dev | grep -E 'nvidia|gpus/'; env | grep -E '^(NVIDIA|CUDA)_' | sort; sleep 86400"]
      resources:
        limits:
          nvidia.com/gpumem: 1000
    - name: warm-up
      image: busybox:1.36
      command: [sh, -c, "find /dev | grep -E 'nvidia|gpus/'; env | grep -E '^(NVIDIA|CUDA)_' | sort"]
      resources:
        limits:
          nvidia.com/gpumem: 6000
  containers:
    - name: server
      image: busybox:1.36
      command: [sh, -c, "find /dev | grep -E 'nvidia|gpus/'; env | grep -E '^(NVIDIA|CUDA)_' | sort; sleep 86400"]
      resources:
        limits:
          nvidia.com/gpumem: 4000
          nvidia.com/gpucores: 10
