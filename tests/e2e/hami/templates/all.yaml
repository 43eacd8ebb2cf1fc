{{- range list "hami-scheduler" "hami-device-plugin" }}
apiVersion: v1
kind: ServiceAccount
metadata: { name: {{ . }} }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: {{ . }} }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin }
subjects: [{ kind: ServiceAccount, name: {{ . }}, namespace: kube-system }]
---
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata: { name: hami-scheduler }
spec:
  selector: { matchLabels: { app.kubernetes.io/component: hami-scheduler } }
  template:
    metadata: { labels: { app.kubernetes.io/component: hami-scheduler } }
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: extender
          image: busybox:1.36
          command: [sh, -c, "trap exit TERM; sleep 3600 & wait", --scheduler-name=hami-scheduler]
---
apiVersion: apps/v1
kind: DaemonSet
metadata: { name: hami-device-plugin }
spec:
  selector: { matchLabels: { app.kubernetes.io/component: hami-device-plugin } }
  template:
    metadata: { labels: { app.kubernetes.io/component: hami-device-plugin } }
    spec:
      serviceAccountName: hami-device-plugin
      nodeSelector: { gpu: "on" }
      containers:
        - name: device-plugin
          image: slicewise:0.1.0
          args: [device-plugin, --node-name=node-1, --emulate=2xA100-40GB, --register-format=text, --state-dir=/var/lib/kubelet/hami]
          securityContext: { runAsUser: 0 }
          volumeMounts: [{ name: kubelet, mountPath: /var/lib/kubelet }]
      volumes: [{ name: kubelet, hostPath: { path: /var/lib/kubelet } }]
