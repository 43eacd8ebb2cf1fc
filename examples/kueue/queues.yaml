# Kueue's queues for a team that may have two cards of 24,000 MiB.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: shared-gpus
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: team
spec:
  namespaceSelector: {}
  resourceGroups:
    - coveredResources: [cpu, memory, nvidia.com/gpu, nvidia.com/total-gpumem, nvidia.com/total-gpucores]
      flavors:
        - name: shared-gpus
          resources:
            - {name: cpu, nominalQuota: 64}
            - {name: memory, nominalQuota: 256Gi}
            - {name: nvidia.com/gpu, nominalQuota: 20} # Slots: each share takes one, and a card has ten.
            - {name: nvidia.com/total-gpumem, nominalQuota: 48000}
            - {name: nvidia.com/total-gpucores, nominalQuota: 200}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: team
  namespace: default
spec:
  clusterQueue: team
