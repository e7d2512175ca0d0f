apiVersion: v2
name: rayshare
description: Run workflow steps on shared Ray clusters
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
