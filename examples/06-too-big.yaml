# More than a 40 GB card has. It waits, and `kubectl describe pod too-big` says why.
apiVersion: v1
kind: Pod
metadata:
  name: too-big
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.36
      command: [sh, -c, "find /dev | grep -E 'nvidia|gpus/'; env | grep -E '^(NVIDIA|CUDA)_' | sort; sleep 86400"]
      resources:
        limits:
          nvidia.com/gpu: 1
          nvidia.com/gpumem: 50000
