package argo

import (
	"context"
	"slices"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/lib/kube"
)

// exportGlobals writes the output parameters that have a globalName to the workflow's own outputs.
// Argo does that for a pod as soon as it ends, but for a plugin node only at the end of a DAG, and
// in a list of steps never.
func exportGlobals(ctx context.Context, c client.Client, taskSet *wfv1.WorkflowTaskSet, results map[string]*wfv1.NodeResult) error {
	var globals []wfv1.Parameter
	for _, result := range results {
		if result == nil || result.Outputs == nil {
			continue
		}
		for _, parameter := range result.Outputs.Parameters {
			if parameter.GlobalName != "" {
				globals = append(globals, wfv1.Parameter{Name: parameter.GlobalName, Value: parameter.Value})
			}
		}
	}
	if len(globals) == 0 {
		return nil
	}
	wf := &wfv1.Workflow{ObjectMeta: metav1.ObjectMeta{Namespace: taskSet.Namespace, Name: taskSet.Name}}
	return kube.Edit(ctx, c, wf, func() bool {
		if wf.Status.Outputs == nil {
			wf.Status.Outputs = &wfv1.Outputs{}
		}
		for _, global := range globals {
			others := slices.DeleteFunc(wf.Status.Outputs.Parameters, func(other wfv1.Parameter) bool { return other.Name == global.Name })
			wf.Status.Outputs.Parameters = slices.Concat(others, []wfv1.Parameter{global})
		}
		return true
	})
}
