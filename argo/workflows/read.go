// Package workflows reads and edits Argo's own objects, and mends the exit handlers that Argo would not run.
package workflows

import (
	"context"
	"encoding/json"

	"github.com/argoproj/argo-workflows/v3/pkg/apis/workflow"
	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/server"
	"github.com/rayshare/rayshare/internal/kube"
)

var (
	// State is what the controller keeps of a workflow. A change of the progress is what tells the controller that a container has exited.
	State = kube.Projection{Kind: wfv1.WorkflowSchemaGroupVersionKind, Fields: kube.Fields{
		"spec": {"shutdown": nil}, "status": {"phase": nil, "startedAt": nil, "finishedAt": nil, "progress": nil},
	}}
	workflowNodes = kube.Projection{Kind: wfv1.WorkflowSchemaGroupVersionKind, Fields: kube.Fields{
		"status": {"nodes": {"*": {"displayName": nil, "phase": nil}}, "compressedNodes": nil},
	}}
	// TaskSetEntries has only the IDs of the nodes that wait for a plugin.
	TaskSetEntries = kube.Projection{Kind: wfv1.SchemeGroupVersion.WithKind(workflow.WorkflowTaskSetKind), Fields: kube.Fields{
		"spec": {"tasks": {"*": {}}},
	}}
)

// ReadNodes returns a workflow that has no more than its nodes' display names and phases.
func ReadNodes(ctx context.Context, reader client.Reader, key client.ObjectKey) (*wfv1.Workflow, error) {
	wf := &wfv1.Workflow{}
	if err := workflowNodes.Get(ctx, reader, key, wf); err != nil {
		return wf, err
	}
	return wf, Unpack(wf)
}

// StepText returns what a template has under plugin.rayshare, and whether it has that.
func StepText(template *wfv1.Template) (json.RawMessage, bool) {
	var plugins map[string]json.RawMessage
	if template.Plugin == nil || json.Unmarshal(template.Plugin.Value, &plugins) != nil {
		return nil, false
	}
	text, ours := plugins[server.PluginKey]
	return text, ours
}
