# A quarter of whichever card it lands on. The webhook adds nvidia.com/gpu: 1.
apiVersion: v1
kind: Pod
metadata:
  name: quarter
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.36
      command: [sh, -c, "find /dev | grep -E 'nvidia|gpus/'; env | grep -E '^(NVIDIA|CUDA)_' | sort; sleep 86400"]
      resources:
        limits:
          nvidia.com/gpumem-percentage: 25
