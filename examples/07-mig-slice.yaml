# A MIG slice, made when the pod starts and destroyed when it ends. It needs a card in mode mig.
apiVersion: v1
kind: Pod
metadata:
  name: slice
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.36
      command: [sh, -c, "find /dev | grep -E 'nvidia|gpus/'; env | grep -E '^(NVIDIA|CUDA)_' | sort; sleep 86400"]
      resources:
        limits:
          nvidia.com/mig-2g.12gb: 1
