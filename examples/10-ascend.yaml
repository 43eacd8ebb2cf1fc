# A part of a Huawei Ascend NPU. Admission rounds the memory up to the chip's next template, of 16384 MiB.
apiVersion: v1
kind: Pod
metadata:
  name: ascend
spec:
  terminationGracePeriodSeconds: 1
  containers:
    - name: main
      image: busybox:1.36
      command: [sh, -c, "env; sleep 86400"]
      resources:
        limits:
          huawei.com/Ascend910B3: 1
          huawei.com/Ascend910B3-memory: 10000
