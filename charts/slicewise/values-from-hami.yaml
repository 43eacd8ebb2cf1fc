# For a switch from HAMi, after HAMi's own values: see docs/tasks/migration.md.
vendorsAsInHami: true
scheduler:
  admissionWebhook:
    failurePolicy: Fail
  admissionPolicy:
    extraWriters: # of a release `hami` in kube-system
      - system:serviceaccount:kube-system:hami-scheduler
      - system:serviceaccount:kube-system:hami-device-plugin
devicePlugin:
  useNvidiaNodeSelector: false # HAMi's plugin keeps the nodes with those labels
  nodeSelector:
    slicewise.io/plugin: "on"
  hamiContainers: true
