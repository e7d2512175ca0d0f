// Package jobdir gives a job a working directory of its own.
//
// Ray unpacks a working_dir once for each node, and lets all jobs with that URI write in it. It starts each
// of a job's processes with bash -c 'cd FOLDER && exec …', and bash takes functions from the environment.
// So a cd of our own reaches the driver, the tasks and the actors, on any cluster and without a change to the image.
package jobdir

import (
	_ "embed"
	"strings"
)

// HookVariable is how bash exports a function called cd.
const HookVariable = "BASH_FUNC_cd%%"

// The scripts travel in the job's runtime environment, so their comments are here.
var (
	// cdFunction leaves a descriptor of the job's folder open, which marks it as in use for as long as the process
	// lives. Ray expands $NAME and ${NAME} in it, so it uses those forms only for names that no environment has.
	//go:embed cd.bash
	cdFunction string
	// copyScript makes the copy once for each node, while the job's other processes wait. It first removes the
	// folders of jobs that have no process here, and have started none for an hour. It must have no ' or $.
	//go:embed copy.py
	copyScript string
)

// Hook returns the value of HookVariable for a job, whose ID must be safe in a shell line.
func Hook(jobID string) string {
	_, function, _ := strings.Cut(strings.TrimSpace(cdFunction), "\ncd")
	return strings.NewReplacer("@JOB@", jobID, "@COPY@", copyScript).Replace(function)
}

// Guard returns an entrypoint that fails unless the hook has worked. The job would else write into a shared folder.
func Guard(entrypoint string) string {
	return `: "${RAYSHARE_JOB_DIR:?the job got no folder of its own. $RAYSHARE_JOB_DIR_ERROR}"; ` + entrypoint
}
