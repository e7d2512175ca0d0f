package agent

import (
	"context"
	"net/http"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/serve"
)

// prepareForJobs returns once a job may change this node's files.
func (a *Agent) prepareForJobs() {
	a.listFiles()
	a.startAttending()
}

func (a *Agent) listFiles() { a.tracker.List(a.raylet().Python, a.raylet().Temp, a.Folder) }

func (a *Agent) startAttending() {
	if a.head == nil {
		a.attending.Do(func() { a.work.Go(a.attend) })
	}
}

// attend does a worker's part in the head's surveys.
func (a *Agent) attend() {
	attendance := node.Attendance{Pod: a.Pod, RayNode: a.raylet().Node}
	for a.ctx.Err() == nil {
		if order, err := a.Head.Attend(a.ctx, a.id, attendance); err != nil {
			serve.Pause(a.ctx, a.Tick, nil)
		} else if order.ID != "" {
			attendance.Order, attendance.Findings = order.ID, a.obey(order)
		}
	}
}

func (a *Agent) obey(order node.Order) node.Findings {
	a.code.EndRuns(order.Ended, order.Spared)
	findings := a.tracker.Survey(order, order.Killed[a.raylet().Node])
	if findings.Unclean != "" {
		findings.Unclean = "in pod " + a.Pod + ", " + findings.Unclean
	}
	return findings
}

// trace passes on what a job says that it is about to make.
func (a *Agent) trace(ctx context.Context, id string, trace node.Trace) error {
	a.mu.Lock()
	j := a.jobs[id]
	a.mu.Unlock()
	if j == nil {
		return node.Refuse(http.StatusGone, "job %.200q has no process in pod %s", id, a.Pod)
	}
	return a.Head.Trace(ctx, j.run, trace)
}
