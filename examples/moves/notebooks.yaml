# Two replicas that would fit one card, spread over two nodes. They may be moved, one at a time.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: notebook
  namespace: vision
spec:
  replicas: 2
  selector:
    matchLabels: {app: notebook}
  template:
    metadata:
      labels: {app: notebook, slicewise.io/movable: "true"}
      annotations:
        nvidia.com/use-gputype: L4
        hami.io/node-scheduler-policy: spread
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox:1.36
          command: [sleep, infinity]
          resources:
            limits:
              nvidia.com/gpu: 1
              nvidia.com/gpumem: 6000
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: notebook
  namespace: vision
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: notebook}
