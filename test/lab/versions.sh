# shellcheck shell=bash disable=SC2034 # read by the scripts that source this file
# Every version that the lab and the checks use. Changing one rebuilds that program alone.

# Built from Go modules.
ARGO=github.com/argoproj/argo-workflows/v3@v3.7.18
TEKTON=github.com/tektoncd/pipeline@v1.16.0
KUBERAY=github.com/ray-project/kuberay/ray-operator@v1.8.0
KUEUE=sigs.k8s.io/kueue@v0.17.8
# The packaged etcd 3.4 is too old for this API server: watches fail with "Too large resource version".
ETCD=go.etcd.io/etcd/server/v3@v3.6.17
# The modules that need a newer Go than rayshare does.
declare -A TOOLCHAINS=([github.com/tektoncd/pipeline@v1.19.0]=go1.27.3)

# Installed from conda-forge.
KUBERNETES=1.34.3
NEWEST_RAY=2.54.0
OLDEST_RAY=2.37.0
RAY=$NEWEST_RAY
PYTHON=3.11
COREDNS=1.8.4
# From 4.12 to 4.20, an idle server can spin on a whole CPU.
SEAWEEDFS=4.09
REDIS=8.8.0
HELM=4.2.0
GOLANGCI_LINT=2.12.2
SHELLCHECK=0.11.0
RUFF=0.16.9
MYPY=2.3.0
HERA=5.18.0

# The commit of the last release, from which a test upgrades.
RELEASED=d29921f

# A lab that is running keeps its stack unless another is asked for.
STACK=${STACK:-$(cat "$CACHE/run/stack" 2>/dev/null || echo default)}
case $STACK in
  default) ;;
  oldest)
    ARGO=github.com/argoproj/argo-workflows/v3@v3.6.10
    KUBERAY=github.com/ray-project/kuberay/ray-operator@v1.4.0
    KUEUE=sigs.k8s.io/kueue@v0.15.0
    RAY=$OLDEST_RAY
    ;;
  newest)
    ARGO=github.com/argoproj/argo-workflows/v4@v4.0.5
    TEKTON=github.com/tektoncd/pipeline@v1.19.0
    ;;
  *) die "STACK must be oldest, default or newest, not $STACK" ;;
esac
