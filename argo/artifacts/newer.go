package artifacts

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	jsonpatch "github.com/evanphx/json-patch/v5"
	kubejson "sigs.k8s.io/json"
)

// Argo's Go types drop the fields of a later Argo without a word. This file finds those.

// Stored is what the API server has of a node's locations.
type Stored struct {
	Inputs, Outputs struct {
		Artifacts []json.RawMessage `json:"artifacts"`
	}
	ArchiveLocation json.RawMessage
	// Repository is the workflow's.
	Repository json.RawMessage `json:"-"`
}

const addressingField = "s3.addressingStyle"

type addressing struct {
	S3 struct {
		Style string `json:"addressingStyle,omitempty"`
	} `json:"s3,omitzero"`
}

// AddressingStyle returns how a location wants its S3 bucket to be addressed, or "".
func AddressingStyle(location json.RawMessage) string {
	var a addressing
	// What is no such object has no style.
	_ = json.Unmarshal(location, &a)
	return a.S3.Style
}

// withAddressing returns an encoded location with the style of the stored one.
func withAddressing(encoded, stored json.RawMessage) json.RawMessage {
	var a addressing
	if a.S3.Style = AddressingStyle(stored); a.S3.Style == "" {
		return encoded
	}
	patch, _ := json.Marshal(a) //nolint:errchkjson // it is one string
	// Both are objects.
	merged, _ := jsonpatch.MergePatch(encoded, patch)
	return merged
}

// Unsupported says that a location has a field which the mover cannot honour.
func Unsupported(field string) string {
	if field == addressingField {
		return "has " + field + ", which a Ray step cannot hand on with an output; set it in the artifact repository or in archiveLocation, " +
			"and give the output only a key"
	}
	return fmt.Sprintf("has the field %s, which rayshare does not support; use another store, or move the file in a container step", field)
}

// checkFields names the first field of a stored T that its type lacks, but for the known ones.
func checkFields[T wfv1.Artifact | wfv1.ArtifactLocation | wfv1.ArtifactRepository](stored json.RawMessage, known ...string) error {
	// The typed object has been decoded from the same text.
	unknown, _ := kubejson.UnmarshalStrict(stored, new(T), kubejson.DisallowUnknownFields)
	for _, err := range unknown {
		if field, found := errors.AsType[kubejson.FieldError](err); found && !slices.Contains(known, field.FieldPath()) {
			return errors.New(Unsupported(field.FieldPath()))
		}
	}
	return nil
}

// repository returns the stored form of the node's repository, or why that cannot be used.
func (s Stored) repository(own bool) (json.RawMessage, error) {
	if err := checkFields[wfv1.ArtifactLocation](s.ArchiveLocation, addressingField); err != nil {
		return nil, fmt.Errorf("the template's archiveLocation %w", err)
	} else if own {
		return s.ArchiveLocation, nil
	}
	if err := checkFields[wfv1.ArtifactRepository](s.Repository, addressingField); err != nil {
		return nil, fmt.Errorf("the workflow's artifact repository %w", err)
	}
	return s.Repository, nil
}

// at returns nil if the entry has gone since it was read.
func at(stored []json.RawMessage, i int) json.RawMessage {
	if i >= len(stored) {
		return nil
	}
	return stored[i]
}
