apiVersion: v2
name: slicewise
description: Lets many pods share the accelerators of a Kubernetes cluster
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
