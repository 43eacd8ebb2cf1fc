# Two Jobs of four workers, and only six cards of their model. Each is a gang, so they run one after the other.
# Without the annotation each could get three cards, and a real training would then wait for ever.
apiVersion: batch/v1
kind: Job
metadata:
  name: train-a
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations:
        slicewise.io/gang-size: all
        nvidia.com/use-gputype: L4
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox:1.36
          command: [sleep, "2"]
          resources:
            limits:
              nvidia.com/gpu: 1
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train-b
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  template:
    metadata:
      annotations:
        slicewise.io/gang-size: all
        nvidia.com/use-gputype: L4
    spec:
      restartPolicy: Never
      containers:
        - name: worker
          image: busybox:1.36
          command: [sleep, "2"]
          resources:
            limits:
              nvidia.com/gpu: 1
