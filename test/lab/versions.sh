# shellcheck shell=bash disable=SC2034 # read by the scripts that source this file
# Every version that the lab and the checks use. Changing one rebuilds that program alone.

# Built from Go modules.
ARGO=github.com/argoproj/argo-workflows/v3@v3.7.18
TEKTON=github.com/tektoncd/pipeline@v1.16.0
KUBERAY=github.com/ray-project/kuberay/ray-operator@v1.8.0
KUEUE=sigs.k8s.io/kueue@v0.17.8
# The packaged etcd 3.4 is too old for this API server: watches fail with "Too large resource version".
ETCD=go.etcd.io/etcd/server/v3@v3.6.17

# Installed from conda-forge.
KUBERNETES=1.34.3
RAY=2.54.0
PYTHON=3.11
COREDNS=1.8.4
SEAWEEDFS=4.18
HELM=4.2.0
GOLANGCI_LINT=2.12.2
SHELLCHECK=0.11.0
