// Package jobdir gives a job a folder and variables of its own, brings files back from that folder, and removes it.
//
// Ray unpacks a working_dir once for each node, and lets all jobs with that URI write in it. It starts each
// of a job's processes with bash -c 'cd FOLDER && exec …', and bash takes functions from the environment.
// So a cd of our own reaches the driver, the tasks and the actors, on any cluster and without a change to the image.
package jobdir

import (
	"archive/zip"
	_ "embed"
	"io"
	"path"
	"strings"

	"github.com/rayshare/rayshare/internal/lib/bundle"
)

// HookVariable is how bash exports a function called cd.
const HookVariable = "BASH_FUNC_cd%%"

// NoFolder is in the log of a job that Guard has failed. Ray's own line with the entrypoint has it too, but with no ": " before it.
const NoFolder = "the job got no folder of its own"

// The scripts travel in the job's runtime environment, so their comments are here.
var (
	// cdFunction leaves a descriptor of the job's folder open, which marks it as in use for as long as the process
	// lives. Ray expands $NAME and ${NAME} in it, so it uses those forms only for names that no environment has.
	//go:embed cd.bash
	cdFunction string
	// copyScript makes the copy once for each node, while the job's other processes wait, and lays the inputs over it.
	// It first removes the folders of jobs that have no process here, and have started none for an hour. One that is "awaited"
	// only loses that mark, and so gets another hour: a long job has none left when it ends. The link "first" tells the job's
	// copy from that of a task with a working_dir of its own. A link in the log folder lets Fetch see which nodes have outputs.
	// It must have no ' or $.
	//go:embed copy.py
	copyScript string
)

// Launcher says what each process of a job gets before it starts. The job must have a working_dir, or Ray calls no cd.
type Launcher struct {
	// JobID must be safe in a shell line.
	JobID string
	// OwnFolder starts the process in the job's folder, and not in the image's.
	OwnFolder bool
	// Outputs is set if files will be fetched from that folder.
	Outputs bool
	// Inputs and Variables are the URIs of packages among the job's py_modules. Later ones win.
	Inputs, Variables []string
}

// Hook returns the value of HookVariable.
func (l Launcher) Hook() string {
	_, function, _ := strings.Cut(strings.TrimSpace(cdFunction), "\ncd")
	folder := ""
	if l.Outputs {
		folder = "outputs"
	} else if l.OwnFolder {
		folder = "own"
	}
	return strings.NewReplacer("@JOB@", l.JobID, "@COPY@", copyScript, "@FOLDER@", folder,
		"@INPUTS@", folderNames(l.Inputs), "@VARIABLES@", folderNames(l.Variables)).Replace(function)
}

// folderNames returns what Ray unpacks packages as.
func folderNames(uris []string) string {
	var names []string
	for _, uri := range uris {
		names = append(names, strings.TrimSuffix(path.Base(uri), ".zip"))
	}
	return strings.Join(names, " ")
}

// Guard returns an entrypoint that fails unless the hook has worked. The job would else write into a shared folder, or lack its variables.
func (l Launcher) Guard(entrypoint string) string {
	if !l.OwnFolder {
		return `: "${RAYSHARE_HAS_VARIABLES:?the job did not get its variables}"; ` + entrypoint
	}
	return `: "${RAYSHARE_JOB_DIR:?` + NoFolder + `. $RAYSHARE_JOB_DIR_ERROR}"; ` + entrypoint
}

// Empty returns the working_dir of a job that has none.
func Empty(jobID string) bundle.Package {
	return bundle.Package{URI: "gcs://_ray_pkg_" + jobID + ".zip", Write: func(w io.Writer) error { return zip.NewWriter(w).Close() }}
}
