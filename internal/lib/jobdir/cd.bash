# shellcheck shell=bash
cd() {
  [[ $1 == */runtime_resources/working_dir_files/* ]] || { builtin cd "$@" || return; return; }
  unset -f cd
  local rs_job=${1%/runtime_resources/*}/rayshare/@JOB@ rs_held rs_said
  local rs_own=$rs_job/${1##*/}
  if rs_said=$(mkdir -p "$rs_job" 2>&1) && exec {rs_held}<"$rs_job" &&
    rs_said=$("$(command -v python || command -v python3)" -IS -c '@COPY@' "$1" "$rs_own" "$rs_held" 2>&1); then
    export RAYSHARE_JOB_DIR=$rs_own PYTHONPATH=${PYTHONPATH//"$1"/"$rs_own"}
    builtin cd "$rs_own" || return
  else
    export RAYSHARE_JOB_DIR_ERROR=${rs_said##*$'\n'}
    builtin cd / || return
  fi
}
