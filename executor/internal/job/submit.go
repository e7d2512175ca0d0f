package job

import (
	"context"
	"fmt"

	"github.com/rayshare/rayshare/executor/api"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
)

// Submit sees to it that the job gets to Ray. The caller has just found that the record's session lacks it.
func (m *Manager) Submit(ctx context.Context, a *Attempt) error {
	if !a.NodeAgent && a.Step.NodeAgentField(a.Artifacts) != "" && !a.UsesPod() {
		return result.EndAs(api.Error, "rayshare was upgraded just before the job was submitted; run the step again")
	}
	ray, err := m.Dashboard(ctx, a)
	if err != nil {
		return err
	}
	if err := m.ship(ctx, a, ray); err != nil {
		return err
	}
	if a.UsesPod() {
		return m.submitFromPod(ctx, a)
	}
	if err := ray.Submit(ctx, a.Submission(a.cargo.shipment).Job); result.Is[*rayjobs.RejectedError](err) {
		return result.EndAs(api.Failed, "%v", err)
	} else if err != nil {
		if full, retireErr := m.retireIfFull(ctx, a, rayjobs.WholeText(err)); full && retireErr == nil {
			return result.EndAs(api.Error, "%s", diskIsFull(a))
		}
		return fmt.Errorf("submitting the job: %w", err)
	}
	return m.Observe(ctx, a, rayjobs.Job{ID: a.ObjectName(), Status: rayjobs.Pending})
}
