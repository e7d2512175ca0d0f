package record

import (
	"cmp"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/rayshare/rayshare/executor/spec"
)

// flat is the form of versions 1 and 2, which have no state and no parts.
type flat struct {
	Version int `json:"version"`
	*Request
	*Waits
	*Placement
	*Job
	*Outcome
}

func (r *Record) flat() *flat {
	return &flat{r.Version, &r.Request, &r.Waits, &r.Placement, &r.Job, &r.Outcome}
}

// marshal keeps a record's version: the process that has begun its step may still be reading it.
func (r *Record) marshal() ([]byte, error) {
	if shown := r.shownState(); r.State != shown {
		return nil, fmt.Errorf("the record of job %s says %s, and has the fields of %s", r.ObjectName(), r.State, shown)
	} else if r.Version < Version {
		return json.Marshal(r.flat())
	}
	return json.Marshal(r)
}

func (r *Record) unmarshal(text []byte) error {
	if err := json.Unmarshal(text, r); err != nil || r.Version >= Version {
		return err
	}
	err := json.Unmarshal(text, r.flat())
	// That was the default then.
	r.State, r.Step.Sharing.Leftovers = r.shownState(), cmp.Or(r.Step.Sharing.Leftovers, spec.LeftoversKeep)
	return err
}

// shownState is the state that goes with the fields. Each state's handler counts on its own being set.
func (r *Record) shownState() State {
	switch {
	case r.Verdict != nil:
		return Done
	case r.Stopping != nil:
		return Stopping
	case r.Storing != nil:
		return Storing
	case !r.Started.IsZero():
		return Running
	case r.Seen:
		return Submitted
	case !r.Bound.IsZero():
		return Bound
	case r.Cluster != nil:
		return Locked
	}
	return Queued
}

// UnreadableError is final: without the record, nobody knows whether the job has run.
type UnreadableError struct{ name, problem string }

func (e *UnreadableError) Error() string {
	return fmt.Sprintf("the step's record, ConfigMap %s, %s", e.name, e.problem)
}

// Decode reads a ConfigMap. Its error is an *UnreadableError.
func Decode(configMap *corev1.ConfigMap) (*Record, error) {
	r := &Record{Stored: configMap, Outcome: Outcome{LogTail: configMap.Data[logKey], OutputsObject: []byte(configMap.Data[outputsKey])}}
	err := r.unmarshal([]byte(configMap.Data[DataKey]))
	switch {
	case r.Version > Version:
		return nil, &UnreadableError{configMap.Name, fmt.Sprintf("has format version %d, which needs a newer rayshare", r.Version)}
	case err != nil:
		return nil, &UnreadableError{configMap.Name, fmt.Sprintf("cannot be read: %v", err)}
	case r.Version < 1, r.State != r.shownState(), r.ObjectName() != configMap.Name, r.Cluster == nil && !r.Bound.IsZero():
		return nil, &UnreadableError{configMap.Name, "is not as rayshare wrote it"}
	}
	r.Step.ApplyDefaults()
	return r, nil
}
