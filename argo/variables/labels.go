// Package variables works out a workflow's variables and labels as Argo does, with Argo's own templates and functions.
package variables

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/argoproj/argo-workflows/v3/util/expr/env"
	"github.com/argoproj/argo-workflows/v3/util/strftime"
	"github.com/argoproj/argo-workflows/v3/util/template"
	"github.com/expr-lang/expr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// OmittedLabels returns the labels of a workflow's workflowMetadata that Argo has left out.
// Argo leaves them out if it postpones the workflow: under a parallelism limit, and now and then
// without one, when a worker takes up a new workflow before the throttler has heard of it.
func OmittedLabels(ctx context.Context, reader client.Reader, wf *wfv1.Workflow) (map[string]string, error) {
	labels, metadata := map[string]string{}, wf.GetExecSpec().WorkflowMetadata
	if metadata == nil {
		return labels, nil
	}
	names := slices.Concat(slices.Collect(maps.Keys(metadata.Labels)), slices.Collect(maps.Keys(metadata.LabelsFrom)))
	names = slices.DeleteFunc(names, func(name string) bool {
		_, set := wf.Labels[name]
		return set
	})
	if len(names) == 0 {
		return labels, nil
	}
	variables, err := Of(ctx, reader, wf)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if value, err := labelValue(metadata, name, variables); err != nil {
			slog.Warn("a label of workflowMetadata has no valid value, so steps do not share by it", "run", wf.Name, "label", name, "error", err)
		} else {
			labels[name] = value
		}
	}
	return labels, nil
}

// labelValue works a label out with Argo's own templates and functions. An expression has the last word.
func labelValue(metadata *wfv1.WorkflowMetadata, name string, variables map[string]any) (value string, err error) {
	if from, computed := metadata.LabelsFrom[name]; computed {
		value, err = evaluate(from.Expression, variables)
	} else {
		value, err = FillIn(metadata.Labels[name], variables)
	}
	if problems := validation.IsValidLabelValue(value); err == nil && len(problems) > 0 {
		err = errors.New(strings.Join(problems, "; "))
	}
	return value, err
}

func evaluate(expression string, variables map[string]any) (string, error) {
	expression, err := FillIn(expression, variables)
	if err != nil {
		return "", err
	}
	scope := env.GetFuncMap(variables)
	program, err := expr.Compile(expression, expr.Env(scope))
	if err != nil {
		return "", err
	}
	result, err := expr.Run(program, scope)
	value, isText := result.(string)
	if err == nil && !isText {
		err = fmt.Errorf("the expression gives %T, not a string", result)
	}
	return value, err
}

// FillIn replaces the references to variables, and leaves any other. Argo's templates work on JSON.
func FillIn(text string, variables map[string]any) (string, error) {
	quoted, err := json.Marshal(text)
	if err != nil {
		return "", err
	}
	filled, err := template.Replace(string(quoted), variables, true)
	if err != nil {
		return "", err
	}
	err = json.Unmarshal([]byte(filled), &text)
	return text, err
}

// Of returns the variables that Argo has when a workflow starts, but for those that are whole lists as JSON.
func Of(ctx context.Context, reader client.Reader, wf *wfv1.Workflow) (map[string]any, error) {
	const created = "workflow.creationTimestamp"
	spec, creation := wf.GetExecSpec(), wf.CreationTimestamp.UTC()
	variables := map[string]any{
		"workflow.name": wf.Name, "workflow.namespace": wf.Namespace, "workflow.uid": string(wf.UID),
		"workflow.mainEntrypoint": spec.Entrypoint, "workflow.serviceAccountName": spec.ServiceAccountName,
		created: creation.Format(time.RFC3339), created + ".RFC3339": creation.Format(time.RFC3339),
	}
	for letter := range strftime.FormatChars {
		variables[created+"."+string(letter)] = strftime.Format("%"+string(letter), creation)
	}
	variables[created+".s"] = strconv.FormatInt(creation.Unix(), 10)
	if scheduled, found := wf.Annotations["workflows.argoproj.io/scheduled-time"]; found {
		variables["workflow.scheduledTime"] = scheduled
	}
	if spec.Priority != nil {
		variables["workflow.priority"] = strconv.Itoa(int(*spec.Priority))
	}
	for _, parameter := range spec.Arguments.Parameters {
		value, err := valueOf(ctx, reader, wf.Namespace, parameter)
		if err != nil {
			return nil, err
		}
		if value != nil {
			variables["workflow.parameters."+parameter.Name] = value.String()
		}
	}
	add := func(prefix string, own, declared map[string]string) {
		for name, value := range own {
			variables[prefix+"."+name] = value
		}
		for name, text := range declared {
			if value, err := FillIn(text, variables); err == nil {
				variables[prefix+"."+name] = value
			}
		}
	}
	declared := ptr.Deref(spec.WorkflowMetadata, wfv1.WorkflowMetadata{})
	add("workflow.annotations", wf.Annotations, declared.Annotations)
	add("workflow.labels", wf.Labels, declared.Labels)
	return variables, nil
}

// valueOf returns a workflow parameter's value, or nil.
func valueOf(ctx context.Context, reader client.Reader, namespace string, parameter wfv1.Parameter) (*wfv1.AnyString, error) {
	if parameter.Value != nil || parameter.ValueFrom == nil || parameter.ValueFrom.ConfigMapKeyRef == nil {
		return parameter.Value, nil
	}
	var configMap corev1.ConfigMap
	source := parameter.ValueFrom.ConfigMapKeyRef
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: source.Name}, &configMap); client.IgnoreNotFound(err) != nil {
		return nil, fmt.Errorf("reading the workflow's parameter %s: %w", parameter.Name, err)
	}
	// Argo sees only the ConfigMaps that have its label.
	if value, found := configMap.Data[source.Key]; found && configMap.Labels["workflows.argoproj.io/configmap-type"] == "Parameter" {
		return wfv1.AnyStringPtr(value), nil
	}
	return parameter.ValueFrom.Default, nil
}
