# With no memory or cores, a request is for whole cards. The annotation picks the model.
apiVersion: v1
kind: Pod
metadata:
  name: whole-t4
  annotations:
    nvidia.com/use-gputype: T4
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.36
      command: [sh, -c, "find /dev | grep -E 'nvidia|gpus/'; env | grep -E '^(NVIDIA|CUDA)_' | sort; sleep 86400"]
      resources:
        limits:
          nvidia.com/gpu: 1
