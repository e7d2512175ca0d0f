package record

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"

	"k8s.io/utils/ptr"
	"mvdan.cc/sh/v3/syntax"

	"github.com/rayshare/rayshare/executor/internal/raystate"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/lib/bundle"
	"github.com/rayshare/rayshare/internal/lib/jobdir"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/submitter"
)

const pythonModule = "rayshare_step"

// PythonPackage holds the step's source as a module. Ray unpacks it on every node, so tracebacks
// show its lines wherever they arise.
func (r *Record) PythonPackage() bundle.Package {
	return bundle.Source(pythonModule+".py", r.Step.Python)
}

// OutputsFile is the name of the file in Ray's log folder that a job writes its outputs to.
func OutputsFile(jobID string) string { return jobID + "-outputs.json" }

// Submission returns the job, with what has been shipped in place of local paths. Users' text travels as
// JSON, through no shell but Ray's own.
func (r *Record) Submission(shipped *Shipment) submitter.Submission {
	entrypoint, environment, extras, version := r.Step.Entrypoint, r.Step.RuntimeEnv, r.Extras(), submitter.SubmissionVersion
	if shipped != nil {
		environment.WorkingDir, environment.PyModules = shipped.WorkingDir, shipped.PyModules
	}
	if r.Step.Python != "" {
		entrypoint = "python -m " + pythonModule
		environment.PyModules = append(slices.Clone(environment.PyModules), r.PythonPackage().URI)
	}
	outputs := path.Join(r.LogFolder, OutputsFile(r.ObjectName()))
	environment.EnvVars = map[string]string{spec.OutputsVariable: outputs}
	onlyOutputs, _ := json.Marshal(spec.RuntimeEnv{EnvVars: environment.EnvVars}) //nolint:errchkjson // it is only text
	if extras != nil {
		version, extras.Passed = submitter.ExtrasVersion, ptr.Deref(shipped, Shipment{}).Passed
	} else if launcher := (jobdir.Launcher{JobID: r.ObjectName(), OwnFolder: true}); environment.WorkingDir != "" {
		entrypoint, environment.EnvVars[jobdir.HookVariable] = launcher.Guard(entrypoint), launcher.Hook()
	}
	if r.Step.StopGracePeriod != nil {
		environment.EnvVars[spec.GraceVariable] = fmt.Sprintf("%.0f", math.Ceil(r.Step.Grace().Seconds()))
	}
	if r.ClearsUp() {
		environment.EnvVars[raystate.RunVariable] = string(r.Run.UID)
	}
	maps.Copy(environment.EnvVars, r.Step.RuntimeEnv.EnvVars)
	encoded, _ := json.Marshal(environment) //nolint:errchkjson // validation has encoded it
	// With any runtime environment, each of the job's workers imports Ray twice. Only the driver needs this one.
	if quoted, err := syntax.Quote(outputs, syntax.LangPOSIX); err == nil && extras == nil && bytes.Equal(encoded, onlyOutputs) {
		entrypoint, encoded = "export "+spec.OutputsVariable+"="+quoted+"; "+entrypoint, nil
	}
	driver := r.Step.Driver
	submission := rayjobs.Submission{
		ID: r.ObjectName(), Entrypoint: entrypoint, RuntimeEnv: encoded,
		CPUs: driver.CPUs, GPUs: driver.GPUs, Resources: driver.CustomResources,
		Metadata: map[string]string{raystate.RunKey: r.Run.Name, raystate.RunUIDKey: string(r.Run.UID), "rayshare.dev/step": r.StepName},
	}
	if driver.Memory != nil {
		submission.Memory = driver.Memory.Value()
	}
	return submitter.Submission{Version: version, Session: r.Session, Job: submission, Extras: extras}
}
