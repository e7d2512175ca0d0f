package engine

import (
	"context"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

// Finalizer holds a run until its jobs are stopped and its locks released.
const Finalizer = "rayshare.dev/release"

// RunKind describes a kind of run to the janitor.
type RunKind struct {
	// Run is an empty object of the kind. Make it unstructured: one run that a Go type refuses would stop the watch of all.
	Run client.Object
	// Steps, if set, is an empty object of a kind that runs own, and that changes when a step ends.
	Steps client.Object
	// Finished returns when a run finished, or the zero time if it has not.
	Finished func(client.Object) time.Time
	// Trim, if set, drops from a run, or from an object of Steps, what Finished and Engine.Alive do not read.
	// The cache holds every run in its namespaces.
	Trim func(client.Object)
	// QuietPeriod, if set, is how long a run that has finished keeps its finalizer, unless it is deleted.
	// Taking it off is a write, which would conflict with a retry that follows the end at once.
	QuietPeriod time.Duration
	// Unblock, if set, is called with each changed run, as Trim has left it, to end the steps that the
	// engine would wait for for ever. It returns when to call it again if the run does not change, or 0.
	Unblock func(ctx context.Context, c client.Client, run client.Object) (time.Duration, error)
}

// Engine tells the janitor about one workflow engine's steps.
type Engine interface {
	// Name is the engine's name in a sharing.Holder.
	Name() string
	// Alive reports whether the engine still wants this attempt of the step. A holder without a
	// step stands for its whole run. If the answer cannot be had, it must return an error.
	// It must not change what it reads.
	Alive(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (bool, error)
	// Kinds lists the engine's kinds of run.
	Kinds() []RunKind
}

// Ended returns when run finished or was deleted, or the zero time.
func (k RunKind) Ended(run client.Object) time.Time {
	finished := k.Finished(run)
	if deleted := run.GetDeletionTimestamp(); deleted != nil && finished.IsZero() {
		return deleted.Time
	}
	return finished
}
