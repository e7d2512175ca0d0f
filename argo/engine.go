// Package argo translates between Argo Workflows and steps: it is the executor plugin in a workflow's
// agent pod, and tells the controller when a Workflow or one of its nodes is over.
package argo

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/argoproj/argo-workflows/v3/pkg/apis/workflow"
	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/argo/workflows"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/sharing"
)

// quietPeriod lets a script call "argo retry" as soon as a workflow has failed: that reads the
// workflow, writes it back, and gives up on a conflict. It is no round number, which a script might sleep for.
const quietPeriod = 8 * time.Second

// Engine is Argo Workflows as the janitor sees it.
type Engine struct{}

var _ engine.Engine = Engine{}

// Name implements engine.Engine.
func (Engine) Name() string { return "argo" }

// Alive implements engine.Engine. A node is alive while it is in its workflow's WorkflowTaskSet;
// the workflow's own list of nodes may be compressed, or in a database.
func (Engine) Alive(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (bool, error) {
	key := client.ObjectKey{Namespace: namespace, Name: holder.Name}
	var wf wfv1.Workflow
	if err := workflows.State.Get(ctx, reader, key, &wf); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	if wf.DeletionTimestamp != nil || wf.Status.Phase.Completed() || holderOf(&wf, holder.Step) != holder {
		return false, nil
	}
	if holder.Step == "" {
		return true, nil
	}
	if strings.HasPrefix(holder.Step, containerPrefix) {
		return containerLives(ctx, reader, namespace, holder.Step)
	}
	taskSet := workflows.TaskSetEntries.New()
	if err := reader.Get(ctx, key, taskSet); apierrors.IsNotFound(err) {
		// Somebody deleted it, and Argo creates it again.
		return true, nil
	} else if err != nil {
		return false, err
	}
	// Decoding all entries for each of them would be quadratic.
	_, listed, err := unstructured.NestedFieldNoCopy(taskSet.Object, "spec", "tasks", holder.Step)
	return listed, err
}

// Kinds implements engine.Engine.
func (Engine) Kinds() []engine.RunKind {
	return []engine.RunKind{{
		Run: workflows.State.New(), Steps: workflows.TaskSetEntries.New(), Finished: finished, Trim: trim, QuietPeriod: quietPeriod,
		Unblock: workflows.UnblockStopped,
	}}
}

// holderOf identifies a node's attempt. "argo retry" keeps the UID and the node IDs, and changes only the start time.
func holderOf(wf *wfv1.Workflow, nodeID string) sharing.Holder {
	return sharing.Holder{
		Engine: Engine{}.Name(), Kind: workflow.WorkflowKind, Name: wf.Name, UID: wf.UID,
		Attempt: wf.Status.StartedAt.UTC().Format(time.RFC3339), Step: nodeID,
	}
}

func runOf(wf *wfv1.Workflow) engine.Run {
	return engine.Run{APIVersion: workflow.APIVersion, Kind: workflow.WorkflowKind, Namespace: wf.Namespace, Name: wf.Name, UID: wf.UID}
}

func finished(object client.Object) time.Time {
	var wf wfv1.Workflow
	if workflows.State.Decode(object, &wf) != nil || !wf.Status.Phase.Completed() {
		return time.Time{}
	}
	return cmp.Or(wf.Status.FinishedAt.Time, wf.CreationTimestamp.Time)
}

func trim(object client.Object) {
	if object.GetObjectKind().GroupVersionKind() == workflows.TaskSetEntries.Kind {
		workflows.TaskSetEntries.Trim(object)
	} else {
		workflows.State.Trim(object)
	}
}

// NodeNames returns what Argo's UI calls a workflow's nodes, by their IDs, as far as the workflow says.
func NodeNames(ctx context.Context, reader client.Reader, key client.ObjectKey) map[string]string {
	names := map[string]string{}
	if wf, err := workflows.ReadNodes(ctx, reader, key); err == nil {
		for id, node := range wf.Status.Nodes {
			names[id] = node.DisplayName
		}
	}
	return names
}
