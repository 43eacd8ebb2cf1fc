# Two teams, each guaranteed three of the six L4s. The chart's scheduler.queues can render this ConfigMap for you.
apiVersion: v1
kind: ConfigMap
metadata:
  name: queues
  namespace: kube-system
data:
  queues.yaml: |
    pools:
      l4: {models: [L4]}
    queues:
      speech: {guarantee: {l4: 3}, namespaces: [speech]}
      vision: {guarantee: {l4: 3}, namespaces: [vision]}
    minRuntime: 0s # The default spares a borrower for its first 10 minutes.
---
apiVersion: v1
kind: Namespace
metadata:
  name: speech
---
apiVersion: v1
kind: Namespace
metadata:
  name: vision
