# Two Cambricon MLUs. On a node in mode topology-aware, they are the pair with the most MLULink rings.
apiVersion: v1
kind: Pod
metadata:
  name: mlu-ring
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.36
      command: [sh, -c, "ls /dev/cambricon_*; sleep 86400"]
      resources:
        limits:
          cambricon.com/mlu: 2
