package executor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"unicode/utf8"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"

	"github.com/rayshare/rayshare/internal/lib/rayjobs"
)

const (
	outputsVariable = "RAYSHARE_OUTPUTS"
	// maxOutputs keeps the record, and the engine's own objects, below the size that etcd takes.
	maxOutputs = 256 << 10
)

// The outputs that rayshare itself gives a step.
const (
	OutputJobID        = "ray-job-id"
	OutputCluster      = "ray-cluster"
	OutputDashboardURL = "ray-dashboard-url"
	OutputExitCode     = "exit-code"
)

// Outputs are the values that a step hands to later ones.
type Outputs struct {
	// BuiltIn holds those of the built-in outputs that the step got far enough to have.
	BuiltIn map[string]string
	// Object is the JSON object that the job wrote to $RAYSHARE_OUTPUTS, if it wrote one.
	Object json.RawMessage
}

// JSON returns the job's object, or an empty one.
func (o Outputs) JSON() string {
	if len(o.Object) == 0 {
		return "{}"
	}
	return string(o.Object)
}

// Lookup returns an output as text: a string as it is, and any other value as JSON.
func (o Outputs) Lookup(name string) (string, bool) {
	if value, found := o.BuiltIn[name]; found {
		return value, true
	}
	value, found := o.values()[name]
	var text string
	if !found || value[0] != '"' || json.Unmarshal(value, &text) != nil {
		return string(value), found
	}
	return text, true
}

// Names returns the names of all outputs, sorted.
func (o Outputs) Names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(o.BuiltIn)), maps.Keys(o.values()))
	slices.Sort(names)
	return slices.Compact(names)
}

func (o Outputs) values() map[string]json.RawMessage {
	var values map[string]json.RawMessage
	// The object was checked when it was fetched, so this fails only if there is none.
	_ = json.Unmarshal(o.Object, &values)
	return values
}

// requireOutputs turns a success into a failure if the step lacks an output that its engine needs.
func (r *record) requireOutputs() {
	outputs := r.outputs()
	missing := slices.DeleteFunc(slices.Clone(r.RequiredOutputs), func(name string) bool {
		_, found := outputs.Lookup(name)
		return found
	})
	if r.Verdict.Phase == Succeeded && len(missing) > 0 {
		r.Verdict.Phase = Failed
		r.Verdict.Message = fmt.Sprintf("the job succeeded, but did not write the declared outputs %q; add them to the JSON object in the file $%s",
			missing, outputsVariable)
	}
}

func (r *record) outputs() Outputs {
	outputs := Outputs{BuiltIn: map[string]string{}}
	if r.Cluster != nil {
		outputs.BuiltIn[OutputCluster] = r.Cluster.Name
	}
	if !r.HandedOver.IsZero() {
		outputs.BuiltIn[OutputJobID] = r.name()
		outputs.BuiltIn[OutputDashboardURL] = r.Dashboard
	}
	if r.Verdict != nil {
		outputs.Object = r.outputsObject
		if r.Verdict.ExitCode != nil {
			outputs.BuiltIn[OutputExitCode] = strconv.Itoa(*r.Verdict.ExitCode)
		}
	}
	return outputs
}

func outputsFile(jobID string) string { return jobID + "-outputs.json" }

// logFolder returns Ray's log folder, whose files the dashboard serves from any node. That makes
// it the one place where a driver can leave something without a shared volume.
func logFolder(cluster *rayv1.RayCluster) string {
	temp := "/tmp/ray"
	for _, variable := range headContainer(cluster).Env {
		if variable.Value != "" && (variable.Name == "RAY_TMPDIR" || variable.Name == "TMPDIR" && temp == "/tmp/ray") {
			temp = path.Join(variable.Value, "ray")
		}
	}
	if given := cluster.Spec.HeadGroupSpec.RayStartParams["temp-dir"]; given != "" {
		temp = given
	}
	return path.Join(temp, "session_latest", "logs")
}

// badOutputsError means that the job wrote something that cannot be its outputs.
type badOutputsError struct{ problem string }

func (e *badOutputsError) Error() string { return "the file $" + outputsVariable + " " + e.problem }

func fetchOutputs(ctx context.Context, ray rayjobs.Client, job rayjobs.Job) (json.RawMessage, error) {
	text, err := ray.ReadFile(ctx, job, outputsFile(job.ID), maxOutputs+1)
	if errors.Is(err, rayjobs.ErrNoFile) || err == nil && len(text) <= maxOutputs && len(bytes.TrimSpace(text)) == 0 {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return parseOutputs(text)
}

func parseOutputs(text []byte) (json.RawMessage, error) {
	if len(text) > maxOutputs {
		return nil, &badOutputsError{fmt.Sprintf("is larger than %d KiB; store large results elsewhere, and output their address", maxOutputs>>10)}
	}
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\uFEFF")))
	if !utf8.Valid(text) {
		return nil, &badOutputsError{"is not UTF-8 text"}
	}
	const advice = `write one JSON object, such as {"accuracy": 0.9}`
	var compact bytes.Buffer
	if err := json.Compact(&compact, text); err != nil {
		return nil, &badOutputsError{fmt.Sprintf("is not JSON (%v); %s, and note that JSON has no NaN or Infinity", err, advice)}
	}
	if text[0] != '{' {
		return nil, &badOutputsError{"is not a JSON object; " + advice}
	}
	return compact.Bytes(), nil
}
