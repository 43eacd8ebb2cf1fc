# Speech wants two of its cards back. Two of vision's pods are evicted, and their replacements wait.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: serve
  namespace: speech
spec:
  replicas: 2
  selector:
    matchLabels: {app: serve}
  template:
    metadata:
      labels: {app: serve}
      annotations:
        nvidia.com/use-gputype: L4
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: busybox:1.36
          command: [sleep, infinity]
          resources:
            limits:
              nvidia.com/gpu: 1
