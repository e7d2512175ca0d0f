package job

import (
	"context"
	"crypto/sha256"
	"fmt"

	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/internal/ray"
)

// wakeNewHead reports whether a fault-tolerant cluster has had a new head since the step was bound. Such a head
// remembers its jobs, but looks at none before the next submission, and so calls a dead one RUNNING.
func (m *Manager) wakeNewHead(ctx context.Context, a *Attempt, dashboard ray.Client) bool {
	if a.HeadProcess == "" {
		return false
	}
	// The next look repeats whatever fails here.
	head, _ := raycluster.HeadProcess(ctx, m.Client, a.Cluster.Namespace, a.Cluster.Name)
	if head != "" && head != a.HeadProcess && head != a.wokenHead {
		// All steps use the same ID, so each head gets one such job.
		if err := dashboard.Submit(ctx,
			ray.Submission{ID: fmt.Sprintf("rayshare-wake-%.8x", sha256.Sum256([]byte(head))), Entrypoint: "true"}); err != nil {
			a.Logger(m.Log).Warn("could not make the new head look at its jobs", "error", err)
		} else {
			a.wokenHead = head
		}
	}
	return a.wokenHead != "" || head != "" && head != a.HeadProcess
}
