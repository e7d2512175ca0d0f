package record

import (
	"fmt"
	"slices"

	"github.com/rayshare/rayshare/internal/lib/artifact"
	"github.com/rayshare/rayshare/internal/lib/submitter"
)

// Shipment is what a step's driver has uploaded from its own machine, by URI.
type Shipment struct {
	WorkingDir string   `json:"workingDir,omitempty"`
	PyModules  []string `json:"pyModules,omitempty"`
	// Passed has the variables of passEnv.
	Passed string `json:"passed,omitempty"`
}

// HasFiles reports whether the job takes or gives files in its folder, other than its code.
func (r *Record) HasFiles() bool { return r.Artifacts.InFolder() || len(r.Step.Files.Outputs) > 0 }

// Stores reports whether the step has files to store once its job has ended.
func (r *Record) Stores() bool { return r.Artifacts.Stores() || len(r.Step.Files.Outputs) > 0 }

// Extras returns what the job's submitter has to add to it, or nil.
func (r *Record) Extras() *submitter.Extras {
	step := r.Step
	if r.Artifacts == nil && len(step.Env)+len(step.EnvFrom)+len(step.PassEnv)+len(step.Files.Outputs) == 0 {
		return nil
	}
	return &submitter.Extras{
		Env: step.Env, Artifacts: r.Artifacts, LogFolder: r.LogFolder, OwnFolder: r.HasFiles() || step.RuntimeEnv.WorkingDir != "",
		Outputs: len(step.Files.Outputs) > 0 || r.Artifacts != nil && len(artifact.Copied(r.Artifacts.Outputs)) > 0,
	}
}

// Sort returns the names of the artifacts that a report calls stored, and describes the outputs that the step cannot do without.
func (r *Record) Sort(report submitter.Report) (stored, missing []string) {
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
		return nil, missing
	}
	for i, output := range r.Artifacts.Outputs {
		switch {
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
	return stored, missing
}

// storedArtifacts returns the artifacts that StoredArtifacts names.
func (r *Record) storedArtifacts() []artifact.Artifact {
	if r.Artifacts == nil {
		return nil
	}
	all := slices.Clone(r.Artifacts.Outputs)
	if r.Artifacts.Log != nil {
		all = append(all, *r.Artifacts.Log)
	}
	return slices.DeleteFunc(all, func(a artifact.Artifact) bool { return !slices.Contains(r.StoredArtifacts, a.Name) })
}
