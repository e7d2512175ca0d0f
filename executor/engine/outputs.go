package engine

import (
	"encoding/json"
	"maps"
	"slices"

	"github.com/rayshare/rayshare/internal/artifact"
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
	// Artifacts are those of the Source that have been stored.
	Artifacts []artifact.Artifact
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
	value, found := o.Values()[name]
	var text string
	if !found || value[0] != '"' || json.Unmarshal(value, &text) != nil {
		return string(value), found
	}
	return text, true
}

// Names returns the names of all outputs, sorted.
func (o Outputs) Names() []string {
	names := slices.AppendSeq(slices.Collect(maps.Keys(o.BuiltIn)), maps.Keys(o.Values()))
	slices.Sort(names)
	return slices.Compact(names)
}

// Values returns those of the job's object.
func (o Outputs) Values() map[string]json.RawMessage {
	values := map[string]json.RawMessage{}
	// The object was checked when it was fetched, so this fails only if there is none.
	_ = json.Unmarshal(o.Object, &values)
	return values
}
