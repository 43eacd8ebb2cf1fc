# In the demo, only the node that runs NVIDIA's own plugin has this model. Such a node takes pods of whole cards.
apiVersion: v1
kind: Pod
metadata:
  name: whole-h100
  annotations:
    nvidia.com/use-gputype: H100
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.36
      command: [sh, -c, "find /dev | grep -E 'nvidia|gpus/'; env | grep -E '^(NVIDIA|CUDA)_' | sort; sleep 86400"]
      resources:
        limits:
          nvidia.com/gpu: 1
