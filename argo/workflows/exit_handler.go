package workflows

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/argoproj/argo-workflows/v3/pkg/apis/workflow"
	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// After a stop, Argo fails every plugin node that is not below a display name ending in ".onExit". The attempts of a
// handler with a retryStrategy end in their number. Argo 3 fails such a node, and ends the workflow, within milliseconds of
// creating it, so renaming can come too late. The handler then gets another attempt, as its retryStrategy allows.

const (
	handlerSuffix  = ".onExit"
	stoppedMessage = "Stopped with strategy 'Stop'"
	// reviveTimeout is how long after a workflow's end its exit handler is still run.
	reviveTimeout = 5 * time.Minute
)

// rescueHandler has Argo run the Ray steps of a stopped workflow's exit handler. It reports whether it has changed anything.
func rescueHandler(wf *wfv1.Workflow) bool {
	nodes := wf.Status.Nodes
	handler := nodes[wf.NodeID(wf.Name+handlerSuffix)]
	attempt, number := handler, 0
	for ; handler.Type == wfv1.NodeTypeRetry && nodes.Has(wf.NodeID(attemptName(handler, number))); number++ {
		attempt = nodes[wf.NodeID(attemptName(handler, number))]
	}
	// Argo may fail a step while its attempt is being renamed, so the steps are what tells.
	wronged := nodes.Any(func(node wfv1.NodeStatus) bool {
		return node.Type == wfv1.NodeTypePlugin && node.Message == stoppedMessage && strings.HasPrefix(node.Name, attempt.Name) &&
			isRayStep(wf, node)
	})
	switch {
	case attempt.ID == "":
		return false
	case wronged && number > 0 && attempt.FailedOrError() && !strings.HasPrefix(attempt.DisplayName, rescuedPrefix):
		addAttempt(wf, handler, attempt, number)
		return true
	case !attempt.Fulfilled() && !attempt.IsExitNode() &&
		slices.Contains([]wfv1.NodeType{wfv1.NodeTypePlugin, wfv1.NodeTypeSteps, wfv1.NodeTypeDAG}, attempt.Type):
		attempt.DisplayName = strings.Replace(attempt.DisplayName, handlerSuffix, "", 1) + handlerSuffix
		nodes[attempt.ID] = attempt
		return true
	}
	return false
}

// rescuedPrefix begins the display name of an attempt that has been added. A handler gets one.
const rescuedPrefix = "after the stop: "

func attemptName(handler wfv1.NodeStatus, number int) string {
	return fmt.Sprintf("%s(%d)", handler.Name, number)
}

func addAttempt(wf *wfv1.Workflow, handler, last wfv1.NodeStatus, number int) {
	name, phase := attemptName(handler, number), wfv1.NodeRunning
	if last.Type == wfv1.NodeTypePlugin {
		phase = wfv1.NodePending
	}
	id := wf.NodeID(name)
	wf.Status.Nodes[id] = wfv1.NodeStatus{
		ID: id, Name: name, DisplayName: rescuedPrefix + handler.Name, Type: last.Type, Phase: phase, StartedAt: metav1.Now(),
		TemplateName: last.TemplateName, TemplateRef: last.TemplateRef, TemplateScope: last.TemplateScope, Inputs: last.Inputs,
		NodeFlag: last.NodeFlag,
	}
	handler.Phase, handler.Message, handler.FinishedAt, handler.Children = wfv1.NodeRunning, "", metav1.Time{}, append(handler.Children, id)
	if wf.Status.Nodes[handler.ID] = handler; !wf.Status.Phase.Completed() {
		return
	}
	// This is what "argo retry" resets, but for the start time and the stop.
	const prefix = workflow.WorkflowFullName + "/"
	delete(wf.Labels, prefix+"completed")
	delete(wf.Labels, prefix+"workflow-archiving-status")
	metav1.SetMetaDataLabel(&wf.ObjectMeta, prefix+"phase", string(wfv1.WorkflowRunning))
	wf.Status.Conditions.UpsertCondition(wfv1.Condition{Type: wfv1.ConditionTypeCompleted, Status: metav1.ConditionFalse})
	wf.Status.Phase, wf.Status.Message, wf.Status.FinishedAt, wf.Status.PersistentVolumeClaims = wfv1.WorkflowRunning, "", metav1.Time{}, nil
}
