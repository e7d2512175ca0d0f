# shellcheck shell=bash
# Installs Argo, KubeRay, Tekton and Kueue from their own manifests, with the lab's images.
# The node may have only two CPUs, so each asks for 100m: little, and yet more than Ray's pods,
# which would otherwise starve them while they start.

apply() { inside kubectl apply --server-side --filename - >/dev/null 2> >(grep -v '^Warning:' >&2); }
render() { inside kubectl kustomize --load-restrictor LoadRestrictionsNone "$1" 2> >(grep -v '^# Warning:' >&2); }

# Argo keeps its default settings, but for those that rayshare's manual asks for.
install_argo() {
  inside kubectl create namespace argo
  render "$(source_of "$ARGO")/manifests/cluster-install" |
    sed "s#image: .*/workflow-controller:latest#image: lab.local/workflow-controller:${ARGO#*@}#" | apply
  inside kubectl --namespace argo delete deployment argo-server
  inside kubectl --namespace argo patch deployment workflow-controller --type json --patch '[
    {"op": "replace", "path": "/spec/template/spec/containers/0/args", "value": ["--executor-image", "lab.local/argoexec:'"${ARGO#*@}"'"]},
    {"op": "add", "path": "/spec/template/spec/containers/0/resources", "value": {"requests": {"cpu": "100m"}}},
    {"op": "add", "path": "/spec/template/spec/containers/0/env/-", "value": {"name": "ARGO_EXECUTOR_PLUGINS", "value": "true"}}]'
  if [[ $ARGO != *@v3.* ]]; then inside kubectl --namespace argo set env deployment/workflow-controller DEFAULT_REQUEUE_TIME=2s; fi
}

install_kuberay() {
  render "$(source_of "$KUBERAY")/config/default" | sed "s#image: .*/kuberay/operator:.*#image: lab.local/kuberay:${KUBERAY#*@}#" | apply
  inside kubectl --namespace default set resources deployment kuberay-operator --requests cpu=100m --limits cpu=1
}

install_tekton() {
  local config file
  config=$(source_of "$TEKTON")/config
  for file in "$config"/{100-namespace/,300-crds/,}*.yaml; do
    [[ $file == */events.yaml || $file == *hpa* ]] && continue
    echo ---
    cat "$file"
  done | sed -E \
    -e "s#ko://github.com/tektoncd/pipeline/cmd/([a-z]+)#lab.local/tekton-\\1:${TEKTON#*@}#" \
    -e 's#[^"]*/chainguard/busybox@[^"]*#lab.local/busybox:1#' \
    -e "s/\"devel\"/\"${TEKTON#*@}\"/" | apply
}

install_kueue() {
  render "$(source_of "$KUEUE")/config/default" | sed \
    -e "s#image: .*/kueue:main#image: lab.local/kueue:${KUEUE#*@}#" \
    -e 's/imagePullPolicy: Always/imagePullPolicy: Never/' \
    -e 's/cpu: 500m/cpu: 100m/' | apply
}

install_stack() {
  say "installing Argo ${ARGO#*@}, KubeRay ${KUBERAY#*@}, Tekton ${TEKTON#*@} and Kueue ${KUEUE#*@}"
  {
    install_argo
    install_kuberay
    install_tekton
    install_kueue
    inside kubectl wait deployment --all --all-namespaces --for condition=Available --timeout 5m
  } >/dev/null
}
