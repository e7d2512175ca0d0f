# shellcheck shell=bash disable=SC1090 # the files come with the job
cd() {
  [[ $1 == */runtime_resources/working_dir_files/* ]] || { builtin cd "$@" || return; return; }
  unset -f cd
  local rs_job=${1%/runtime_resources/*}/rayshare/@JOB@ rs_held rs_said rs_name rs_names=(@VARIABLES@) rs_folder=@FOLDER@
  local rs_own=$rs_job/${1##*/} rs_packages=${1%/working_dir_files/*}/py_modules_files
  if [[ -n $rs_folder ]]; then
    if rs_said=$(mkdir -p "$rs_job" 2>&1) && exec {rs_held}<"$rs_job" &&
      rs_said=$("$(command -v python || command -v python3)" -IS -c '@COPY@' "$1" "$rs_own" "$rs_held" "$rs_folder" "$rs_packages" @INPUTS@ 2>&1); then
      export PYTHONPATH=${PYTHONPATH//"$1"/"$rs_own"}
      builtin cd "$rs_own" || return
    else
      export RAYSHARE_JOB_DIR_ERROR=${rs_said##*$'\n'}
      echo "rayshare: this process has no job folder: ${rs_said##*$'\n'}" >&2
      builtin cd / || return
      return
    fi
  fi
  for rs_name in "${rs_names[@]}"; do
    source "$rs_packages/$rs_name/variables" || { echo "rayshare: this process lacks the step's variables" >&2; return; }
  done
  if [[ -n $rs_folder ]]; then export RAYSHARE_JOB_DIR=$rs_own; else export RAYSHARE_HAS_VARIABLES=1; fi
}
