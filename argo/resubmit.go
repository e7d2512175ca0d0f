package argo

import (
	"context"
	"strings"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/argo/workflows"
)

const resubmittedFromLabel = "workflows.argoproj.io/resubmitted-from-workflow"

// resubmission finds the results that "argo resubmit --memoized" means to keep. Argo skips only pods:
// it sets every plugin node back to Pending, but leaves its outputs on it.
type resubmission struct {
	client client.Reader
	// original is the workflow that was resubmitted, once it has been read. It has no nodes if it is gone.
	original *wfv1.Workflow
}

// resultOf returns the result that a node has from the original workflow, or nil if its job has to run.
func (r *resubmission) resultOf(ctx context.Context, wf *wfv1.Workflow, nodeID string) (*wfv1.NodeResult, error) {
	name := wf.Labels[resubmittedFromLabel]
	if name == "" {
		return nil, nil
	}
	if err := workflows.Unpack(wf); err != nil {
		return nil, err
	}
	node := wf.Status.Nodes[nodeID]
	if node.Phase != wfv1.NodePending || node.Outputs == nil {
		return nil, nil
	}
	// A step that failed has outputs too, and may have the exit code 0.
	if r.original == nil {
		original, err := workflows.ReadNodes(ctx, r.client, client.ObjectKey{Namespace: wf.Namespace, Name: name})
		if client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		r.original = original
	}
	if !r.original.Status.Nodes[r.original.NodeID(name+strings.TrimPrefix(node.Name, wf.Name))].Succeeded() {
		return nil, nil
	}
	return &wfv1.NodeResult{Phase: wfv1.NodeSucceeded, Message: "not run again: the job succeeded in workflow " + name,
		Outputs: node.Outputs}, nil
}
