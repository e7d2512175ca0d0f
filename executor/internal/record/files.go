package record

import (
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/submitter"
)

// Shipment is what a step's runner has sent from its own machine.
type Shipment struct {
	// WorkingDir and PyModules are the job's for Ray: the step's own URIs, and those of what Ray has been sent.
	WorkingDir string   `json:"workingDir,omitempty"`
	PyModules  []string `json:"pyModules,omitempty"`
	// Inputs and Modules are what the node agent has been sent.
	Inputs  []node.Input `json:"inputs,omitempty"`
	Modules []node.Input `json:"modules,omitempty"`
	// Passed is, in version 2, the URI of the variables of passEnv.
	Passed string `json:"passed,omitempty"`
}

// Stores reports whether the step has files to store once its job has ended.
func (r *Record) Stores() bool {
	return r.Artifacts.Stores() || len(r.Artifacts.Written())+len(r.Step.Files.Outputs) > 0
}

// Registers reports whether the node agent has to be told of the job, which then needs more than a folder.
func (r *Record) Registers() bool {
	step := r.Step
	return r.NodeAgent && (step.NodeAgentField(r.Artifacts) != "" || step.Python != "" || step.RuntimeEnv.HasLocalCode() ||
		len(r.Artifacts.Variables()) > 0)
}

// extras returns what the job's submitter has to see to, or nil.
func (r *Record) extras(shipped Shipment) *submitter.Extras {
	if !r.Registers() {
		if r.Artifacts == nil {
			return nil
		}
		return &submitter.Extras{Artifacts: r.Artifacts}
	}
	outputs := slices.Clone(r.Step.Files.Outputs)
	for _, output := range r.Artifacts.Written() {
		outputs = append(outputs, output.Path)
	}
	for i := range outputs {
		outputs[i] = path.Clean(outputs[i])
	}
	return &submitter.Extras{
		Env: r.Step.Env, Artifacts: r.Artifacts, Python: r.Step.Python, Excludes: r.Step.RuntimeEnv.Excludes,
		Folder: &node.Job{Inputs: shipped.Inputs, Modules: shipped.Modules, Outputs: outputs,
			Checkpoints: r.Step.Files.CopiedCheckpoints()},
		CheckpointInterval: r.checkpointInterval(),
	}
}

// Sort returns the names of the artifacts that a report calls stored, and of those that it calls folders.
// missing describes the outputs that the step cannot do without.
func (r *Record) Sort(report submitter.Report) (stored, folders, missing []string) {
	outcome := func(i int) submitter.Outcome {
		if i >= len(report.Outputs) {
			return submitter.NotStored
		}
		return report.Outputs[i]
	}
	for i, path := range r.Step.Files.Outputs {
		if outcome(i) != submitter.Stored {
			missing = append(missing, fmt.Sprintf("%q of files.outputs in its folder, $RAYSHARE_JOB_DIR", path))
		}
	}
	if r.Artifacts == nil {
		return nil, nil, missing
	}
	for i, output := range r.Artifacts.Outputs {
		switch {
		case outcome(i) == submitter.StoredFolder:
			stored, folders = append(stored, output.Name), append(folders, output.Name)
		case outcome(i) == submitter.Stored:
			stored = append(stored, output.Name)
		case output.Optional:
		case output.Reference != nil:
			missing = append(missing, fmt.Sprintf("the output artifact %s to $%s", output.Name, output.Variable()))
		default:
			missing = append(missing, fmt.Sprintf("the output artifact %s at %q in its folder, $RAYSHARE_JOB_DIR", output.Name, output.Path))
		}
	}
	if report.Log && r.Artifacts.Log != nil {
		stored = append(stored, r.Artifacts.Log.Name)
	}
	return stored, folders, missing
}

// storedArtifacts returns the artifacts that StoredArtifacts names.
func (r *Record) storedArtifacts() []artifact.Artifact {
	if r.Artifacts == nil {
		return nil
	}
	all := slices.Clone(r.Artifacts.Outputs)
	for i := range all {
		all[i].Files, all[i].Folder = r.StoredFiles[all[i].Name], slices.Contains(r.StoredFolders, all[i].Name)
	}
	if r.Artifacts.Log != nil {
		all = append(all, *r.Artifacts.Log)
	}
	return slices.DeleteFunc(all, func(a artifact.Artifact) bool { return !slices.Contains(r.StoredArtifacts, a.Name) })
}

func (r *Record) checkpointInterval() time.Duration {
	if r.Step.Files.CopiedCheckpoints() == "" {
		return 0
	}
	return r.Step.Files.Interval()
}
