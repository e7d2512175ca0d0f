// Package artifact describes the files that an engine keeps in a store, and that a step takes or gives.
package artifact

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// CredentialsFolder is where the submitter pod has a Set's Credentials.
const CredentialsFolder = "/var/run/rayshare-credentials" //nolint:gosec // a path

// MaxUnpacked is the most bytes that an input may unpack to.
const MaxUnpacked = 1 << 30

// Set is the artifacts of one step.
type Set struct {
	Inputs  []Artifact `json:"inputs,omitempty"`
	Outputs []Artifact `json:"outputs,omitempty"`
	// Log, if set, is where the job's whole log goes.
	Log *Artifact `json:"log,omitempty"`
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
	if set.Inputs, set.Outputs = choose(s.Inputs), choose(s.Outputs); len(set.Inputs) == 0 && !set.Stores() {
		return nil
	}
	return &set
}

// Copied returns the artifacts that do not go by reference.
func Copied(artifacts []Artifact) []Artifact {
	return slices.DeleteFunc(slices.Clone(artifacts), func(a Artifact) bool { return a.Reference != nil })
}

// Stores reports whether anything goes to a store once the job has ended.
func (s *Set) Stores() bool { return s != nil && (len(s.Outputs) > 0 || s.Log != nil) }

// NeedsStore reports whether the submitter has to reach a store.
func (s *Set) NeedsStore() bool { return s.Stores() || s != nil && len(Copied(s.Inputs)) > 0 }

// InFolder reports whether the job has artifacts in its folder.
func (s *Set) InFolder() bool { return s != nil && len(Copied(s.Inputs))+len(Copied(s.Outputs)) > 0 }

// Errors of a Store.
var (
	// ErrNotFound means that the store answers, and lacks the artifact.
	ErrNotFound = errors.New("the store does not have it")
	// ErrTooLarge means that an input is more than a job can be sent.
	ErrTooLarge = errors.New("it is too large to send to the cluster")
)

// Store reads and writes an engine's artifacts. It may use the folder that holds a path for files of its own.
type Store interface {
	// Load puts an input at path, unpacked. It fails with ErrTooLarge soon after it has read limit bytes.
	Load(ctx context.Context, input Artifact, path string, limit int64) (Modes, error)
	// Save stores the file or folder at path as an output.
	Save(ctx context.Context, output Artifact, path string) error
	// Check fails with ErrNotFound unless the job has written an output that goes by reference.
	Check(ctx context.Context, output Artifact) error
}

// Modes says which permissions an input gets in place of its own.
type Modes struct {
	// Top is for the file or folder itself, and Below for all in it.
	Top, Below *int32
}
