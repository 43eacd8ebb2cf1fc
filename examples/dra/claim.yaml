# A share by a DRA claim: 4 GiB and 30% of a card's compute, beside the pods that ask for gpumem. It needs dra.enabled.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: share
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.slicewise.io
            capacity:
              requests: { memory: 4Gi, cores: 30 }
---
apiVersion: v1
kind: Pod
metadata:
  name: claim
spec:
  terminationGracePeriodSeconds: 1
  resourceClaims:
    - name: gpu
      resourceClaimTemplateName: share
  containers:
    - name: main
      image: busybox:1.36
      command: [sh, -c, "find /dev | grep -E 'nvidia|gpus/'; env | grep -E '^(NVIDIA|CUDA)_' | sort; sleep 86400"]
      resources:
        claims:
          - name: gpu
