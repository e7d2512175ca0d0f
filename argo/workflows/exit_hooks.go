package workflows

import (
	"context"
	"regexp"
	"strings"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/rayshare/rayshare/executor/engine"
)

const (
	// strandedPoll is needed because the controller's cache has no nodes.
	strandedPoll    = time.Second
	strandedMessage = stoppedMessage + ": after a stop, Argo starts no Ray step in a step's own exit hook; " +
		"put what must run then into the workflow's onExit"
)

// handlerName matches the name of an exit handler's node, and of its attempts under a retryStrategy.
var handlerName = regexp.MustCompile(`\.onExit(\(\d+\))?$`)

// InExitHandler reports whether a node is part of an exit handler, and whether Argo 3.7 knows that.
// Argo goes by the display name, so it misses a handler that has a retryStrategy or a name of its own.
func InExitHandler(node wfv1.NodeStatus, nodes wfv1.Nodes) (is, argoKnows bool) {
	// The bound guards against boundaries that form a cycle.
	for range len(nodes) {
		if node.IsExitNode() {
			return true, true
		}
		is = is || node.NodeFlag != nil && node.NodeFlag.Hooked && handlerName.MatchString(node.Name)
		var found bool
		if node, found = nodes[node.BoundaryID]; !found {
			break
		}
	}
	return is, false
}

// UnblockStopped sees to the Ray steps that Argo would fail or wait for in a stopped workflow's exit handlers. This is
// the controller's work, since such a workflow may have no agent pod.
func UnblockStopped(ctx context.Context, c client.Client, run client.Object) (again time.Duration, err error) {
	// A workflow that has ended long ago is not started again.
	stopping := func(wf *wfv1.Workflow) bool {
		return wf.Spec.Shutdown == wfv1.ShutdownStrategyStop && wf.DeletionTimestamp == nil &&
			(!wf.Status.Phase.Completed() || time.Since(wf.Status.FinishedAt.Time) < reviveTimeout)
	}
	if cached := new(wfv1.Workflow); State.Decode(run, cached) != nil || !stopping(cached) {
		return 0, nil //nolint:nilerr // Argo cannot run a workflow whose status it cannot read
	}
	again = strandedPoll
	err = Edit(ctx, c, client.ObjectKeyFromObject(run), func(wf *wfv1.Workflow) (bool, error) {
		changed := stopping(wf) && rescueHandler(wf)
		if !stopping(wf) || wf.Status.Phase.Completed() {
			again = 0
			return changed, nil
		}
		ended, err := endStrandedHooks(ctx, c, wf)
		return changed || ended, err
	})
	return again, client.IgnoreNotFound(err)
}

// endStrandedHooks ends the Ray steps in the exit hooks of a stopped workflow's steps. Argo waits for
// them, but after a stop it looks at the WorkflowTaskSet only for the workflow's own exit handler: it
// adds no entry for a new hook, and takes no result from one that was running.
func endStrandedHooks(ctx context.Context, reader client.Reader, wf *wfv1.Workflow) (changed bool, err error) {
	hooks := wf.Status.Nodes.Filter(func(node wfv1.NodeStatus) bool {
		if node.Type != wfv1.NodeTypePlugin || node.Fulfilled() || strings.HasPrefix(node.Name, wf.Name+handlerSuffix) {
			return false
		}
		_, spared := InExitHandler(node, wf.Status.Nodes)
		return spared && isRayStep(wf, node)
	})
	if len(hooks) == 0 {
		return false, nil
	}
	// Argo writes an entry before it stores the node, so a WorkflowTaskSet that is read second has it.
	var taskSet wfv1.WorkflowTaskSet
	if err := reader.Get(ctx, client.ObjectKeyFromObject(wf), &taskSet); client.IgnoreNotFound(err) != nil {
		return false, err
	}
	for id, node := range hooks {
		_, listed := taskSet.Spec.Tasks[id]
		switch result := taskSet.Status.Nodes[id]; {
		case result.Phase.Completed():
			node.Phase, node.Message, node.Outputs = result.Phase, result.Message, result.Outputs
		// A node with a message waits for a lock, or has run and Argo is about to store its result.
		case !listed && node.Phase == wfv1.NodePending && node.Message == "":
			node.Phase, node.Message = wfv1.NodeFailed, strandedMessage
		default:
			continue
		}
		node.FinishedAt = metav1.Now()
		wf.Status.Nodes[id], changed = node, true
	}
	return changed, nil
}

// isRayStep reports whether a plugin node is rayshare's. A node does not name an inline template,
// which is taken for ours in a workflow that has run a Ray step.
func isRayStep(wf *wfv1.Workflow, node wfv1.NodeStatus) bool {
	scope, name := node.GetTemplateScope()
	template := wf.GetStoredTemplate(scope, name, &node)
	if template == nil && node.TemplateName != "" {
		template = wf.GetTemplateByName(node.TemplateName)
	}
	if template == nil {
		return controllerutil.ContainsFinalizer(wf, engine.Finalizer)
	}
	_, ours := StepText(template)
	return ours
}
