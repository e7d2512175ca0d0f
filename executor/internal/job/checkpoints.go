package job

import (
	"context"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/ray"
)

// Trouble returns a clause on what keeps the job's checkpoints from being saved, or "".
func (a *Attempt) Trouble() string {
	if a.saving.Trouble == "" {
		return ""
	}
	return "; " + a.saving.Trouble
}

func (m *Manager) announceStop(ctx context.Context, a *Attempt) {
	if a.Step.Files.CopiedCheckpoints() == "" {
		return
	}
	// The stop goes ahead without a node agent that answers, from which nothing can be saved either.
	if agent, err := m.NodeAgentOf(ctx, a); err == nil {
		_ = agent.TellStopping(ctx, a.ObjectName())
	}
}

// awaitSaved returns nil once all is saved of an ended job's checkpoints that will be. Its folder goes with its verdict.
func (m *Manager) awaitSaved(ctx context.Context, a *Attempt, job ray.Job) error {
	if a.saving = (node.Saving{}); a.Step.Files.CopiedCheckpoints() == "" || job.Status == ray.Succeeded {
		return nil
	}
	if a.saving = m.nodeStatus(ctx, a).Saving; a.saving.Active && !a.StopOverdue(m.Now()) {
		return result.Poll(m.Now(), "saving the checkpoints of job %s, which has ended%s", job.ID, a.Trouble())
	}
	return nil
}

// stopKeeping is called once the step has its verdict.
func (m *Manager) stopKeeping(ctx context.Context, a *Attempt) {
	if a.cargo == nil {
		return
	}
	if err := a.cargo.StopKeeping(ctx, a.Verdict.Phase == engine.Succeeded); err != nil {
		a.Logger(m.Log).Warn("could not delete the step's checkpoints", "error", err)
	}
}
