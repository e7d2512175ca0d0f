package argo

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/argo/artifacts"
	"github.com/rayshare/rayshare/argo/workflows"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/sharing"
)

// Parameter matches what Argo replaces in a template before its step runs.
var Parameter = regexp.MustCompile(`\{\{.*?\}\}`)

func hasSteps(taskSet *wfv1.WorkflowTaskSet) bool {
	for id := range taskSet.Spec.Tasks {
		if _, ours := workflows.StepText(new(taskSet.Spec.Tasks[id])); ours {
			return true
		}
	}
	return false
}

func stepOf(wf *wfv1.Workflow, holder sharing.Holder, template *wfv1.Template) (engine.Step, bool) {
	text, ours := workflows.StepText(template)
	var required []string
	for _, parameter := range template.Outputs.Parameters {
		if fallbackOf(parameter) == nil {
			required = append(required, parameter.Name)
		}
	}
	pods := ptr.Deref(wf.GetExecSpec().PodMetadata, wfv1.Metadata{})
	// The submitter is part of a cluster that Kueue has admitted.
	moverLabels := maps.Clone(pods.Labels)
	maps.DeleteFunc(moverLabels, func(key, _ string) bool { return strings.HasPrefix(key, "kueue.x-k8s.io/") })
	return engine.Step{
		MoverMetadata:   spec.ClusterMetadata{Labels: moverLabels, Annotations: pods.Annotations},
		RequiredOutputs: required,
		Holder:          holder, Name: cmp.Or(template.Name, holder.Step), RunLabels: wf.Labels,
		Source: spec.Source{Text: text, FromEngine: true, HasStore: true}, Timeout: timeoutOf(template),
		// "argo logs" and Argo's UI find pods by this label. Argo's controller looks only at pods
		// that also have workflows.argoproj.io/completed, so it leaves the submitter alone.
		SubmitterLabels: map[string]string{workflowLabel: wf.Name},
	}, ours
}

// timeoutOf returns the shorter of a template's limits. Argo enforces neither on a running plugin node.
func timeoutOf(template *wfv1.Template) time.Duration {
	// Argo itself fails a node whose timeout it cannot read.
	timeout, _ := time.ParseDuration(template.Timeout)
	if template.ActiveDeadlineSeconds != nil {
		seconds, _ := strconv.ParseInt(template.ActiveDeadlineSeconds.String(), 10, 32)
		if limit := time.Duration(seconds) * time.Second; limit > 0 && (timeout <= 0 || limit < timeout) {
			return limit
		}
	}
	return timeout
}

// resultOf translates a status, and fills the output parameters that the template declares.
func resultOf(status engine.Status, declared []wfv1.Parameter) *wfv1.NodeResult {
	if !status.Phase.Final() {
		return &wfv1.NodeResult{Phase: wfv1.NodePhase(status.Phase), Message: status.Message}
	}
	// In a loop, a result that is not JSON would make an error of the whole workflow.
	outputs := &wfv1.Outputs{Result: new(status.Outputs.JSON()), Artifacts: artifacts.Decode(status.Outputs.Artifacts)}
	var empty []string
	for _, parameter := range declared {
		value := fallbackOf(parameter)
		if text, found := status.Outputs.Lookup(parameter.Name); found && parameter.Value == nil {
			value = wfv1.AnyStringPtr(text)
		}
		// Argo would wait for ever with a later step that reads an output which its node lacks.
		if value == nil {
			value, empty = wfv1.AnyStringPtr(""), append(empty, parameter.Name)
		}
		outputs.Parameters = append(outputs.Parameters, wfv1.Parameter{Name: parameter.Name, GlobalName: parameter.GlobalName, Value: value})
	}
	if len(empty) > 0 {
		status.Message += fmt.Sprintf("\nIt has no value for the outputs %q, so they are empty.", empty)
	}
	// A line break would break the table of "argo get". Only a log's lines are worth that.
	if !strings.Contains(status.Message, engine.LogHeading) {
		status.Message = strings.NewReplacer(".\n", ". ", "\n", ". ").Replace(status.Message)
	}
	code := status.Code()
	if status.Terminated && status.Phase == engine.Failed {
		code = engine.SignalCode(syscall.SIGTERM)
	}
	outputs.ExitCode = new(strconv.Itoa(code))
	return &wfv1.NodeResult{Phase: wfv1.NodePhase(status.Phase), Message: status.Message, Outputs: outputs}
}

// fallbackOf returns the value that an output parameter has if the job does not give it one, or nil.
func fallbackOf(parameter wfv1.Parameter) *wfv1.AnyString {
	return cmp.Or(parameter.Value, ptr.Deref(parameter.ValueFrom, wfv1.ValueFrom{}).Default, parameter.Default)
}
