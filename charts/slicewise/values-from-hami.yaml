# For a switch from HAMi, after HAMi's own values: see docs/migration.md.
scheduler:
  admissionWebhook:
    failurePolicy: Fail
  admissionPolicy:
    extraWriters: # of a release `hami` in kube-system
      - system:serviceaccount:kube-system:hami-scheduler
      - system:serviceaccount:kube-system:hami-device-plugin
devicePlugin:
  nvidiaNodeSelector: # HAMi's plugin keeps the nodes with gpu=on
    gpu: null
    slicewise.io/plugin: "on"
  hamiContainers: true
