// Package artifact describes the files that an engine keeps in a store, and that a step takes or gives.
package artifact

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// CredentialsFolder is where the submitter pod has a Set's Credentials.
const CredentialsFolder = "/var/run/rayshare-credentials" //nolint:gosec // a path

// CheckpointsName stands for the checkpoints in files.byReference, and CheckpointsVariable tells a job where they are.
const (
	CheckpointsName     = "checkpoints"
	CheckpointsVariable = "RAYSHARE_CHECKPOINTS"
)

// Set is the artifacts of one step.
type Set struct {
	Inputs  []Artifact `json:"inputs,omitempty"`
	Outputs []Artifact `json:"outputs,omitempty"`
	// Values are files whose text is an output of the step. They go to no store, and so have only a Name and a Path.
	Values []Artifact `json:"values,omitempty"`
	// Log, if set, is where the job's whole log goes.
	Log *Artifact `json:"log,omitempty"`
	// Checkpoints, if set, is a folder in the store that is the same for all attempts of the step.
	Checkpoints *Artifact `json:"checkpoints,omitempty"`
	// Repository is the store of the locations that name none, in the engine's own form.
	Repository json.RawMessage `json:"repository,omitempty"`
	// Credentials are the Secrets and ConfigMaps that the stores need, and ServiceAccount the identity.
	Credentials    []corev1.VolumeProjection `json:"credentials,omitempty"`
	ServiceAccount string                    `json:"serviceAccount,omitempty"`
}

// Artifact is a file or a folder in a store.
type Artifact struct {
	Name string `json:"name"`
	// Path is its place in the job's folder.
	Path     string `json:"path,omitempty"`
	Optional bool   `json:"optional,omitempty"`
	// Location is the artifact in the engine's own form. An optional input that nobody supplied has none.
	Location json.RawMessage `json:"location,omitempty"`
	// Reference is the artifact as the job would use it itself, if it can. In a Set that Choose has returned, it does.
	Reference *Reference `json:"reference,omitempty"`
	// Exclusive is set if nothing else can lie under an output's key.
	Exclusive bool `json:"exclusive,omitempty"`
	// Listed is set if the engine has to know an output's Files. Those are known once it is stored, unless they are too many.
	// A single file is ".".
	Listed bool     `json:"listed,omitempty"`
	Files  []string `json:"-"`
	// Folder is set for a stored output that is known to be one, though its Files are not.
	Folder bool `json:"-"`
	// Problem, if set, says why the engine cannot place the artifact, and what to do.
	Problem string `json:"-"`
}

// Reference is an artifact that is not copied.
type Reference struct {
	URI string `json:"uri"`
	// Location, if set, replaces the artifact's own. What a job writes itself is no archive, so it has another key.
	Location json.RawMessage `json:"-"`
}

var notInAName = regexp.MustCompile(`[^A-Z0-9]`)

// Variable is the name under which a job gets the URI of an artifact that is not copied.
func (a Artifact) Variable() string {
	return "RAYSHARE_ARTIFACT_" + notInAName.ReplaceAllString(strings.ToUpper(a.Name), "_")
}

// Choose returns the set in which the named artifacts go by reference and the others are copied, or nil if none is left.
func (s *Set) Choose(byReference []string) *Set {
	if s == nil {
		return nil
	}
	choose := func(all []Artifact) (chosen []Artifact) {
		for _, a := range all {
			if !slices.Contains(byReference, a.Name) {
				a.Reference = nil
			} else if a.Reference != nil && a.Reference.Location != nil {
				a.Location = a.Reference.Location
			}
			if a.Location != nil {
				chosen = append(chosen, a)
			}
		}
		return chosen
	}
	set := *s
	if s.Checkpoints != nil {
		set.Checkpoints = &choose([]Artifact{*s.Checkpoints})[0]
	}
	if set.Inputs, set.Outputs = choose(s.Inputs), choose(s.Outputs); len(set.Inputs)+len(set.Values) == 0 && !set.Stores() {
		return nil
	}
	return &set
}

// Variables returns the URIs of the artifacts that go by reference, under their variables.
func (s *Set) Variables() map[string]string {
	uris := map[string]string{}
	if s != nil {
		for _, a := range slices.Concat(s.Inputs, s.Outputs) {
			if a.Reference != nil {
				uris[a.Variable()] = a.Reference.URI
			}
		}
		if s.Checkpoints != nil && s.Checkpoints.Reference != nil {
			uris[CheckpointsVariable] = s.Checkpoints.Reference.URI
		}
	}
	return uris
}

// Copied returns the artifacts that do not go by reference.
func Copied(artifacts []Artifact) []Artifact {
	return slices.DeleteFunc(slices.Clone(artifacts), func(a Artifact) bool { return a.Reference != nil })
}

// Stores reports whether a store has work to do once the job has ended.
func (s *Set) Stores() bool {
	return s != nil && (len(s.Outputs) > 0 || s.Log != nil || s.Checkpoints != nil)
}

// NeedsStore reports whether the submitter has to reach a store.
func (s *Set) NeedsStore() bool { return s.Stores() || s != nil && len(Copied(s.Inputs)) > 0 }

// InFolder reports whether the job has artifacts in its folder.
func (s *Set) InFolder() bool { return s != nil && len(Copied(s.Inputs))+len(s.Written()) > 0 }

// Written returns what the job leaves in its folder: the outputs that are copied, and then the values.
func (s *Set) Written() []Artifact {
	if s == nil {
		return nil
	}
	return append(Copied(s.Outputs), s.Values...)
}

// Has reports whether an input or an output has a name.
func (s *Set) Has(name string) bool {
	return s != nil && slices.ContainsFunc(slices.Concat(s.Inputs, s.Outputs), func(a Artifact) bool { return a.Name == name })
}
