package argo

import (
	"fmt"
	"log/slog"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"

	"github.com/rayshare/rayshare/argo/workflows"
)

const deletedMessage = "the workflow was deleted"

// cutOff decides which steps a workflow no longer wants. Argo tells a plugin of none of this.
type cutOff struct {
	wf       *wfv1.Workflow
	deadline time.Time
	overdue  bool
	// next is the deadline if that is still to come.
	next time.Time
}

func newCutOff(wf *wfv1.Workflow, now time.Time) cutOff {
	c := cutOff{wf: wf}
	if seconds := wf.GetExecSpec().ActiveDeadlineSeconds; seconds != nil {
		c.deadline = wf.Status.StartedAt.Add(time.Duration(*seconds) * time.Second)
		if c.overdue = !now.Before(c.deadline); !c.overdue {
			c.next = c.deadline
		}
	}
	if c.overdue || wf.Spec.Shutdown.Enabled() {
		if err := workflows.Unpack(wf); err != nil {
			slog.Warn("could not read the workflow's nodes", "run", wf.Name, "error", err)
		}
	}
	return c
}

// verdictOn returns why the node has to end, if it does. Exit handlers outlive a stop and a deadline.
// If it is not certain that Argo takes a node for part of one, the node is muted: without a status of
// ours, Argo ends it or not by its own knowledge, and takes an ended one out of the WorkflowTaskSet.
func (c cutOff) verdictOn(n *node) (cancel string, muted bool) {
	shutdown := c.wf.Spec.Shutdown
	stopped := fmt.Sprintf("Stopped with strategy '%s'", shutdown)
	switch {
	case c.wf.DeletionTimestamp != nil:
		return deletedMessage, false
	case shutdown == wfv1.ShutdownStrategyTerminate, shutdown.Enabled() && !n.listed:
		return stopped, false
	case c.wf.Status.Phase.Completed():
		return "the workflow has ended", false
	case !n.listed:
		return "Argo has ended the node", false
	case !shutdown.Enabled() && !c.overdue:
		return "", false
	}
	status, known := c.wf.Status.Nodes[n.step.Holder.Step]
	switch handler, argoKnows := workflows.InExitHandler(status, c.wf.Status.Nodes); {
	case handler:
		return "", shutdown.Enabled() && !argoKnows
	case known && shutdown.Enabled():
		return stopped, false
	case c.overdue && (known || n.seen.Before(c.deadline)):
		return "the workflow exceeded its activeDeadlineSeconds", false
	}
	return "", true
}
