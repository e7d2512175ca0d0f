// Package argo translates between Argo Workflows and steps: it is the executor plugin in a workflow's
// agent pod, and tells the controller when a Workflow or one of its nodes is over.
package argo

import (
	"cmp"
	"context"
	"time"

	"github.com/argoproj/argo-workflows/v3/pkg/apis/workflow"
	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/argoproj/argo-workflows/v3/workflow/packer"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/sharing"
)

// Engine is Argo Workflows as the janitor sees it.
type Engine struct{}

var _ executor.Engine = Engine{}

// Name implements executor.Engine.
func (Engine) Name() string { return "argo" }

// Alive implements executor.Engine. A node is alive while it is in its workflow's WorkflowTaskSet;
// the workflow's own list of nodes may be compressed, or in a database.
func (Engine) Alive(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (bool, error) {
	key := client.ObjectKey{Namespace: namespace, Name: holder.Name}
	var wf wfv1.Workflow
	if err := reader.Get(ctx, key, &wf); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	if wf.DeletionTimestamp != nil || wf.Status.Phase.Completed() || holderOf(&wf, holder.Step) != holder {
		return false, nil
	}
	if holder.Step == "" {
		return true, nil
	}
	var taskSet wfv1.WorkflowTaskSet
	if err := reader.Get(ctx, key, &taskSet); apierrors.IsNotFound(err) {
		// Somebody deleted it, and Argo creates it again.
		return true, nil
	} else if err != nil {
		return false, err
	}
	_, listed := taskSet.Spec.Tasks[holder.Step]
	return listed, nil
}

// Kinds implements executor.Engine.
func (Engine) Kinds() []executor.RunKind {
	return []executor.RunKind{{Run: &wfv1.Workflow{}, Steps: &wfv1.WorkflowTaskSet{}, Finished: finished, Trim: trim}}
}

// holderOf identifies a node's attempt. "argo retry" keeps the UID and the node IDs, and changes only the start time.
func holderOf(wf *wfv1.Workflow, nodeID string) sharing.Holder {
	return sharing.Holder{
		Engine: Engine{}.Name(), Kind: workflow.WorkflowKind, Name: wf.Name, UID: wf.UID,
		Attempt: wf.Status.StartedAt.UTC().Format(time.RFC3339), Step: nodeID,
	}
}

func finished(object client.Object) time.Time {
	wf := object.(*wfv1.Workflow)
	if !wf.Status.Phase.Completed() {
		return time.Time{}
	}
	return cmp.Or(wf.Status.FinishedAt.Time, wf.CreationTimestamp.Time)
}

func trim(object client.Object) {
	switch object := object.(type) {
	case *wfv1.Workflow:
		object.Spec = wfv1.WorkflowSpec{}
		object.Status = wfv1.WorkflowStatus{Phase: object.Status.Phase, StartedAt: object.Status.StartedAt, FinishedAt: object.Status.FinishedAt}
	case *wfv1.WorkflowTaskSet:
		for id := range object.Spec.Tasks {
			object.Spec.Tasks[id] = wfv1.Template{}
		}
		object.Status = wfv1.WorkflowTaskSetStatus{}
	}
}

// NodeNames returns what Argo's UI calls a workflow's nodes, by their IDs, as far as the workflow says.
func NodeNames(ctx context.Context, reader client.Reader, key client.ObjectKey) map[string]string {
	var wf wfv1.Workflow
	names := map[string]string{}
	if reader.Get(ctx, key, &wf) == nil && packer.DecompressWorkflow(&wf) == nil {
		for id, node := range wf.Status.Nodes {
			names[id] = node.DisplayName
		}
	}
	return names
}
