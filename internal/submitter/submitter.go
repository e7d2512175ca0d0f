// Package submitter hands a job to Ray at most once, with its files and variables, and copies its log and its
// outputs. The same code runs in the submitter pod and in the plugin.
package submitter

import (
	"context"
	"errors"

	"github.com/rayshare/rayshare/internal/ray"
)

const (
	// SubmissionVersion is the format version of a Submission.
	SubmissionVersion = 1
	// ExtrasVersion is that of one with Extras, so that no earlier submitter drops them.
	// Those of version 2 are for a cluster without the node agent.
	ExtrasVersion = 3
	// FenceKey marks, in its metadata, a job that only takes the place of the step's own.
	FenceKey = "rayshare.dev/fence"
	// SubmissionFile is the key of the submission in the step's record, and so its name in the submitter pod.
	SubmissionFile = "order.json"
	// ExitRejected is the submitter's exit code when Ray finds the job invalid.
	ExitRejected = 65
)

// ErrSessionChanged means that Ray's head has restarted and forgotten its jobs.
var ErrSessionChanged = errors.New("the cluster's head has restarted, so Ray has lost the job; it is not submitted again")

// Submission is the permission to run one job in one Ray session.
type Submission struct {
	Version int            `json:"version"`
	Session string         `json:"session"`
	Job     ray.Submission `json:"submission"`
	Extras  *Extras        `json:"extras,omitempty"`
}

// Find returns a job. ray.ErrNotFound means that the given session lacks it, so it has not run:
// the only state in which anyone may submit it.
func Find(ctx context.Context, dashboard ray.Client, id, session string) (ray.Job, error) {
	job, err := dashboard.Job(ctx, id)
	if !errors.Is(err, ray.ErrNotFound) {
		return job, err
	}
	// The session is read second. The other way round, a head that restarted between the two
	// calls would pass for one that has never seen the job.
	current, err := dashboard.Session(ctx)
	switch {
	case err != nil:
		return job, err
	case current != session:
		return job, ErrSessionChanged
	}
	return job, ray.ErrNotFound
}
