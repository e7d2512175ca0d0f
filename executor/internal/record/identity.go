package record

import (
	"context"
	"crypto/sha256"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/files"
)

// KeyOf returns the StepKey of a run's step.
func KeyOf(run types.UID, name string) string {
	return fmt.Sprintf("%.10x", sha256.Sum256(fmt.Appendf(nil, "%q %q", run, name)))
}

// Identify fills in which attempt of which step a new record is for.
func (r *Record) Identify(ctx context.Context, reader client.Reader, name string, step engine.Step) error {
	r.StepKey, r.AttemptNumber, r.Lent = KeyOf(r.Run.UID, name), step.Identity.Attempt, step.Source.Lends
	switch {
	case r.Step.Files.CopiedCheckpoints() == "" || step.Source.HasStore:
	case r.Run.Ownerless():
		// In a terminal, a retry is the same command once more.
		r.SavedIn = files.CheckpointsPrefix + KeyOf("", name)
	default:
		r.SavedIn = files.CheckpointsPrefix + r.StepKey
	}
	if !step.Identity.Recount {
		return nil
	}
	var earlier corev1.ConfigMapList
	err := reader.List(ctx, &earlier, client.InNamespace(r.Run.Namespace), client.MatchingLabels{StepLabel: r.StepKey})
	r.AttemptNumber = max(r.AttemptNumber, len(earlier.Items))
	return err
}
