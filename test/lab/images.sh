# shellcheck shell=bash
# Packs programs into images and hands them straight to the lab's containerd: there is no registry.
# No tag is "latest", or the kubelet would try to pull it.

import_image() { # NAME ROOT_FOLDER CONFIG_JSON [HOST_PATH]
  local name=$1 root=$2 config=$3 host_path=${4:-} dir=$RUN/image digest
  mkdir -p "$dir"
  tar --create --file "$dir/layer.tar" -C "$root" . ${host_path:+-C / "${host_path#/}"}
  digest=sha256:$(sha256sum <"$dir/layer.tar" | cut -c1-64)
  jq -n --argjson config "$config" --arg digest "$digest" --arg arch "$(go env GOARCH)" \
    '{architecture: $arch, os: "linux", config: $config, rootfs: {type: "layers", diff_ids: [$digest]}}' >"$dir/config.json"
  jq -n --arg name "$name" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >"$dir/manifest.json"
  tar --create -C "$dir" manifest.json config.json layer.tar | inside ctr --namespace k8s.io images import - >/dev/null
  rm -r "$dir"
}

# Prints a fresh root folder with a shell and the usual commands.
busybox_root() {
  local root=$RUN/root applet
  rm -rf "$root"
  mkdir -p "$root"/{bin,etc,ko-app,root,usr/bin}
  mkdir -m 1777 "$root/tmp"
  cp /bin/busybox "$root/bin/"
  for applet in $(busybox --list | grep -vx busybox); do ln -s busybox "$root/bin/$applet"; done
  ln -s /bin/busybox "$root/usr/bin/env"
  echo 'root:x:0:0::/root:/bin/sh' >"$root/etc/passwd"
  echo "$root"
}

# The tag is the module's version, which rayshare doctor reads.
import_program_image() { # MODULE@VERSION PROGRAM PATH_IN_IMAGE USER
  local root
  root=$(busybox_root)
  cp "$(programs_of "$1")/$2" "$root$3"
  import_image "lab.local/$2:${1#*@}" "$root" "{\"Entrypoint\": [\"$3\"], \"Env\": [\"PATH=/bin\"], \"User\": \"$4\"}"
}

# Ray Client's server gives up if the raylet takes 30 seconds to come, and takes the head with it. Two
# busy cores need longer, and Ray has no setting for that.
lengthen_ray_timeout() { # CONDA_PREFIX
  local services=$1/lib/python$PYTHON/site-packages/ray/_private/services.py
  # The oldest Ray has no such timeout.
  [[ $1 != *-$OLDEST_RAY ]] || return 0
  sed -i '/^def get_node_with_retry(/,/^)/s/timeout_s: float = 30,/timeout_s: float = 180,/' "$services"
  grep -q 'timeout_s: float = 180,' "$services" || die "this Ray has no timeout to lengthen in $services"
  "$1/bin/python" -m py_compile "$services"
}

# KubeRay starts Ray through bash and probes it with GNU wget.
import_ray_image() { # TAG CONDA_ENVIRONMENT [FILES_IN_ALL]
  local root libc prefix=$CACHE/conda/$2
  lengthen_ray_timeout "$prefix"
  root=$(busybox_root)
  cp --remove-destination /bin/bash /usr/bin/wget "$root/bin/"
  libc=$(ldd /bin/bash | grep -o '/lib[^ ]*/libc\.so\.6')
  {
    ldd /bin/bash /usr/bin/wget | grep -o '/lib[^ :]*'
    printf '%s\n' "${libc%/*}"/lib{m.so.6,pthread.so.0,dl.so.2,rt.so.1,util.so.1,resolv.so.2}
  } | sort -u | xargs cp --dereference --parents --target-directory "$root"
  mkdir -p "$root/opt/lab"
  cp "$LAB_DIR/ray" "$root/opt/lab/"
  if [[ -n ${3:-} ]]; then
    seq "$(find "$prefix" -type f | wc -l)" "$3" | awk -v root="$root" '{ printf "%s/opt/%d/%d/module_%d.py\n", root, $1 / 400, $1 / 12, $1 }' >"$root/opt/list"
    xargs dirname <"$root/opt/list" | uniq | xargs mkdir -p
    xargs touch <"$root/opt/list"
  fi
  import_image "lab.local/ray:$1" "$root" "{\"Env\": [\"PATH=/opt/lab:$prefix/bin:/bin\", \"RAY_USAGE_STATS_ENABLED=0\"]}" "$prefix"
}

import_argo_images() {
  import_program_image "$ARGO" argoexec /bin/argoexec 8737
  import_program_image "$ARGO" workflow-controller /bin/workflow-controller 8737
}

import_stack_images() {
  say "importing images"
  # Like the real one, it reaps orphans.
  import_image lab.local/pause:1 "$(busybox_root)" '{"Entrypoint": ["/bin/sh", "-c", "trap exit TERM; while :; do /bin/sleep 2147483647 & wait; done"]}'
  import_image lab.local/busybox:1 "$(busybox_root)" '{"Cmd": ["/bin/sh"], "Env": ["PATH=/bin"], "User": "65532"}'
  import_argo_images
  import_program_image "$KUBERAY" kuberay /manager 65532
  import_program_image "$KUEUE" kueue /manager 65532
  local part
  for part in controller webhook entrypoint nop workingdirinit; do import_program_image "$TEKTON" "tekton-$part" "/ko-app/$part" 65532; done
  import_ray_image "$NEWEST_RAY" "ray-$NEWEST_RAY"
  [[ $RAY == "$NEWEST_RAY" ]] || import_ray_image "$RAY" "ray-$RAY"
  # A second name for tests of steps that ask for different images, the name that the README uses, and one that tells no version.
  inside ctr --namespace k8s.io images tag "lab.local/ray:$RAY" "lab.local/ray:$RAY-next" >/dev/null
  inside ctr --namespace k8s.io images tag "lab.local/ray:$NEWEST_RAY" "docker.io/rayproject/ray:$NEWEST_RAY" lab.local/team/train:abc >/dev/null
}

# The same layout as the Dockerfile's image: static binaries, and no shell.
import_rayshare_image() { # NAME PROGRAMS_FOLDER
  local root=$RUN/root
  rm -rf "$root"
  mkdir -p "$root"
  cp "$2"/rayshare* "$root/"
  import_image "$1" "$root" '{"Entrypoint": ["/rayshare"], "User": "65532:65532"}'
}
