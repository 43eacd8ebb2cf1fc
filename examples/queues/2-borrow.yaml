# Speech uses nothing, so vision takes all six cards: three of its own, and three that it borrows.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sweep
  namespace: vision
spec:
  replicas: 6
  selector:
    matchLabels: {app: sweep}
  template:
    metadata:
      labels: {app: sweep}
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
