package job

import (
	"context"
	"fmt"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/ray"
)

// Submit sees to it that the job gets to Ray. The caller has just found that the record's session lacks it.
func (m *Manager) Submit(ctx context.Context, a *Attempt) error {
	if !a.NodeAgent && a.Step.NodeAgentField(a.Artifacts) != "" && !a.UsesPod() {
		return result.EndAs(engine.Error, "rayshare was upgraded just before the job was submitted; run the step again")
	}
	dashboard, err := m.Dashboard(ctx, a)
	if err != nil {
		return err
	}
	if err := m.ship(ctx, a, dashboard); err != nil {
		return err
	}
	if a.UsesPod() {
		return m.submitFromPod(ctx, a)
	}
	if err := dashboard.Submit(ctx, a.Submission(a.cargo.Shipment).Job); result.Is[*ray.RejectedError](err) {
		return result.EndAs(engine.Failed, "%v", err)
	} else if err != nil {
		if full, retireErr := m.retireIfFull(ctx, a, ray.WholeText(err)); full && retireErr == nil {
			return result.EndAs(engine.Error, "%s", diskIsFull(a))
		}
		return fmt.Errorf("submitting the job: %w", err)
	}
	return m.Observe(ctx, a, ray.Job{ID: a.ObjectName(), Status: ray.Pending})
}
