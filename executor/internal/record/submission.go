package record

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"path"
	"slices"

	"k8s.io/utils/ptr"
	"mvdan.cc/sh/v3/syntax"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/files/bundle"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/ray/raystate"
	"github.com/rayshare/rayshare/internal/submitter"
)

// PythonPackage holds the step's source for a cluster without the node agent.
func (r *Record) PythonPackage() bundle.Package {
	// Reading text from memory cannot fail.
	p, _ := bundle.Source(submitter.PythonModule+".py", r.Step.Python).Package("")
	return p
}

// OutputsFile is the name of the file in Ray's log folder that a job writes its outputs to.
func OutputsFile(jobID string) string { return jobID + "-outputs.json" }

// LoanKey is in the metadata of the jobs of a command that has borrowed a cluster, and names its record.
const LoanKey = "rayshare.dev/loan"

// guard fails a job on a node whose Ray lacks the node agent's plugin, and so has ignored its field.
const guard = `: "${` + node.FolderVariable + `:?the node agent did not start this job}"; `

// environment is a job's runtime environment, with the fields of the node agent's plugins.
type environment struct {
	spec.RuntimeEnv
	Hook  node.Hook `json:"rayshare,omitzero"`
	Setup struct {
		// Code is set if pip, uv or conda may want a file of the code that the node agent has.
		Code bool `json:"code,omitempty"`
		// Image has the fields that Ray takes beside no other.
		Image spec.RuntimeEnv `json:"image,omitzero"`
	} `json:"rayshare_setup,omitzero"`
}

// Submission returns the job, with what has been shipped in place of local paths. Users' text travels as
// JSON, through no shell but Ray's own.
func (r *Record) Submission(shipped *Shipment) submitter.Submission {
	entrypoint, extras, version := r.Step.Entrypoint, r.extras(ptr.Deref(shipped, Shipment{})), submitter.SubmissionVersion
	if extras != nil {
		version = submitter.ExtrasVersion
	}
	if r.Step.Python != "" {
		entrypoint = "python -m " + submitter.PythonModule
	}
	// Only the driver needs this one, and in env_vars it would clash with a copy of os.environ in ray.init().
	outputs, _ := syntax.Quote(path.Join(r.LogFolder, OutputsFile(r.ObjectName())), syntax.LangPOSIX)
	if entrypoint = "export " + spec.OutputsVariable + "=" + outputs + "; " + entrypoint; r.NodeAgent {
		entrypoint = guard + entrypoint
	} else if r.StepKey != "" {
		entrypoint = fmt.Sprintf("export %s=%s %s=%d; %s", node.StepVariable, r.StepKey, node.AttemptVariable, r.AttemptNumber, entrypoint)
	}
	encoded, _ := json.Marshal(r.environment(shipped)) //nolint:errchkjson // validation has encoded it
	// With any runtime environment, each of the job's workers imports Ray twice.
	if string(encoded) == "{}" {
		encoded = nil
	}
	driver := r.Step.Driver
	submission := ray.Submission{
		ID: r.ObjectName(), Entrypoint: entrypoint, RuntimeEnv: encoded,
		CPUs: driver.CPUs, GPUs: driver.GPUs, Resources: driver.CustomResources,
		Metadata: map[string]string{raystate.RunKey: r.Run.Name, raystate.RunUIDKey: string(r.Run.UID), "rayshare.dev/step": r.StepName},
	}
	if r.Lent {
		submission.Metadata[LoanKey] = r.ObjectName()
	}
	if r.Visit != "" {
		submission.Metadata[node.RunKey] = r.Visit
	}
	if driver.Memory != nil {
		submission.Memory = driver.Memory.Value()
	}
	return submitter.Submission{Version: version, Session: r.Session, Job: submission, Extras: extras}
}

func (r *Record) environment(shipped *Shipment) environment {
	e := environment{RuntimeEnv: r.Step.RuntimeEnv}
	if e.EnvVars = map[string]string{}; shipped != nil {
		e.WorkingDir, e.PyModules = shipped.WorkingDir, shipped.PyModules
	}
	if r.NodeAgent {
		e.Hook = node.Hook{Job: r.ObjectName(), Run: r.Visit, Since: r.Created.UnixMilli(), Plain: !r.Registers(), WorkingDir: e.WorkingDir}
		e.Hook.Step, e.Hook.Attempt = r.StepKey, r.AttemptNumber
		e.Setup.Code = e.WorkingDir == "" && (r.Step.RuntimeEnv.WorkingDir != "" || r.Artifacts.InFolder())
		e.Setup.Image = spec.RuntimeEnv{ImageURI: e.ImageURI, Container: e.Container}
		e.ImageURI, e.Container = "", nil
		// Ray has nothing to apply them to, and they would clash with those in ray.init().
		e.Excludes = nil
	} else {
		// Its packages may name files of its code.
		e.RuntimeEnv = e.InstalledFor(fmt.Sprintf("rayshare-%.8x", sha256.Sum256([]byte(string(r.Run.UID)+e.WorkingDir))))
		if e.EnvVars = r.Artifacts.Variables(); r.Step.Python != "" {
			e.PyModules = append(slices.Clone(e.PyModules), r.PythonPackage().URI)
		}
	}
	if r.Step.StopGracePeriod != nil {
		e.EnvVars[spec.GraceVariable] = fmt.Sprintf("%.0f", math.Ceil(r.Step.Grace().Seconds()))
	}
	maps.Copy(e.EnvVars, r.Step.RuntimeEnv.EnvVars)
	return e
}
