package argo

import (
	"io"
	"maps"
	"strings"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/valyala/fasttemplate"
	"k8s.io/apimachinery/pkg/util/validation"
)

// labelsOf returns a workflow's labels, with those of its workflowMetadata that Argo has left out.
// Argo leaves them out if it postpones the workflow: under a parallelism limit, and now and then
// without one, when a worker takes up a new workflow before the throttler has heard of it.
func labelsOf(wf *wfv1.Workflow) map[string]string {
	metadata := wf.GetExecSpec().WorkflowMetadata
	if metadata == nil {
		return wf.Labels
	}
	labels := map[string]string{}
	for name, text := range metadata.Labels {
		// An expression has the last word, and only Argo can evaluate it.
		if _, computed := metadata.LabelsFrom[name]; computed {
			continue
		}
		if value := fillIn(wf, text); len(validation.IsValidLabelValue(value)) == 0 {
			labels[name] = value
		}
	}
	maps.Copy(labels, wf.Labels)
	return labels
}

// fillIn replaces the references to the workflow's parameters, name and namespace, and leaves any other.
func fillIn(wf *wfv1.Workflow, text string) string {
	values := map[string]string{"workflow.name": wf.Name, "workflow.namespace": wf.Namespace}
	for _, parameter := range wf.GetExecSpec().Arguments.Parameters {
		if parameter.Value != nil {
			values["workflow.parameters."+parameter.Name] = parameter.Value.String()
		}
	}
	return fasttemplate.ExecuteFuncString(text, "{{", "}}", func(w io.Writer, tag string) (int, error) {
		value, known := values[strings.TrimSpace(tag)]
		if !known {
			value = "{{" + tag + "}}"
		}
		return io.WriteString(w, value)
	})
}
