package argo

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/argoproj/argo-workflows/v3/pkg/apis/workflow"
	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/strict/yamlnode"
	"github.com/rayshare/rayshare/sharing"
)

const inClusterSpec = "set it in the pod templates of cluster.spec"

// ignoredFields are what a template can say of a pod, with what a step says instead.
var ignoredFields = [][2]string{
	{"affinity", "use cluster.nodeSelector, or " + inClusterSpec},
	{"automountServiceAccountToken", inClusterSpec},
	{"daemon", "to hold a cluster for the rest of the run, use prewarm"},
	{"executor", "the step runs with the plugin's account; remove it"},
	{"hostAliases", inClusterSpec + ", or in submitter.podTemplate"},
	{"initContainers", inClusterSpec + ", or fetch the files as inputs.artifacts"},
	{"metadata.annotations", "use cluster.annotations"},
	{"nodeSelector", "use cluster.nodeSelector"},
	{"parallelism", "use sharing.maxJobs"},
	{"podSpecPatch", "use the fields of cluster, or submitter.podTemplate"},
	{"priorityClassName", "use queue.workloadPriorityClass, or " + inClusterSpec},
	{"schedulerName", inClusterSpec},
	{"securityContext", "use cluster.securityContext"},
	{"serviceAccountName", "it only moves the step's artifacts; for the job, use cluster.serviceAccountName"},
	{"sidecars", inClusterSpec + ", or call rayshare run in a container step"},
	{"tolerations", "use cluster.tolerations"},
	{"volumes", "use cluster.volumes, or call rayshare run in a container step"},
}

// IgnoredFields returns a warning for each field of a plugin template that cannot apply to a Ray step.
func IgnoredFields(template *yaml.Node) (warnings []string) {
	ignore := func(path, instead string) {
		warnings = append(warnings, path+": does not apply to a Ray step; "+instead)
	}
	movesArtifacts := len(yamlnode.Items(yamlnode.Get(template, "inputs", "artifacts")))+len(yamlnode.Items(yamlnode.Get(template,
		"outputs", "artifacts"))) > 0
	for _, field := range ignoredFields {
		value := yamlnode.Get(template, strings.Split(field[0], ".")...)
		if value != nil && (len(value.Content) > 0 || value.Value != "" && value.ShortTag() != "!!null") &&
			(field[0] != "serviceAccountName" || !movesArtifacts) {
			ignore(field[0], field[1])
		}
	}
	for key := range yamlnode.Entries(yamlnode.Get(template, "metadata", "labels")) {
		if key == sharing.PoolLabel {
			warnings = append(warnings, "metadata.labels["+key+"]: has no effect here; put it on the Workflow")
		} else {
			ignore("metadata.labels["+key+"]", "use cluster.labels")
		}
	}
	for _, parameter := range yamlnode.Items(yamlnode.Get(template, "outputs", "parameters")) {
		if yamlnode.HasAny(yamlnode.Get(parameter, "valueFrom"), "jsonPath", "jqFilter") {
			ignore(fmt.Sprintf("outputs.parameters[%s].valueFrom", yamlnode.Text(parameter, "name")),
				"give a path in the job's folder, or {supplied: {}} for a key of $RAYSHARE_OUTPUTS")
		}
	}
	return warnings
}

// warner tells a workflow's author what its steps ignore, in one Event for each template.
type warner struct {
	client client.Client
	warned map[string]bool
}

// warn never holds a step up: an Event is advice.
func (w warner) warn(ctx context.Context, wf *wfv1.Workflow, template *wfv1.Template, more ...string) {
	// These are most of a template, and a fan-out has thousands.
	outline := *template
	outline.Plugin, outline.Inputs.Parameters = nil, nil
	var document yaml.Node
	if text, err := json.Marshal(outline); err != nil || yaml.Unmarshal(text, &document) != nil {
		return
	}
	warnings := slices.Concat(IgnoredFields(document.Content[0]), more)
	message := fmt.Sprintf("template %s: %s", template.Name, strings.Join(warnings, ". "))
	if len(warnings) == 0 || w.warned[message] {
		return
	}
	w.warned[message] = true
	now := metav1.Now()
	if err := w.client.Create(ctx, &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Namespace: wf.Namespace, GenerateName: wf.Name + "-"},
		InvolvedObject: corev1.ObjectReference{APIVersion: workflow.APIVersion, Kind: workflow.WorkflowKind, Namespace: wf.Namespace,
			Name: wf.Name, UID: wf.UID},
		Type: corev1.EventTypeWarning, Reason: "FieldIgnored", Message: message,
		Source: corev1.EventSource{Component: "rayshare"}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	}); err != nil {
		slog.Warn("could not create an Event", "run", wf.Name, "message", message, "error", err)
	}
}
