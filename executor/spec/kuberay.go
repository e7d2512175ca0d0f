package spec

import (
	"encoding/json"
	"regexp"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/internal/lib/strict"
)

// The installed CRD decides which fields cluster.spec has, and not the version of our Go types.
func init() { strict.AllowForeign[rayv1.RayClusterSpec]() }

// firstKubeRay has the first version of KubeRay for each field that 1.4 lacks.
var firstKubeRay = map[string]string{
	"headGroupSpec.labels": "1.5", "headGroupSpec.resources": "1.5", "workerGroupSpecs.labels": "1.5", "workerGroupSpecs.resources": "1.5",

	"upgradeStrategy": "1.6",

	"autoscalerOptions.args": "1.7", "autoscalerOptions.command": "1.7", "gcsFaultToleranceOptions.backend": "1.7", "gcsFaultToleranceOptions.storage": "1.7",
	"headGroupSpec.ingressOptions": "1.7", "historyServerOptions": "1.7", "networkPolicy": "1.7", "tlsOptions": "1.7", "workerGroupSpecs.priority": "1.7",

	"gcsFaultToleranceOptions.activePassiveHeadOptions": "1.8", "historyServerOptions.collectorOptions.securityContext": "1.8",
	"workerGroupSpecs.labelRefs": "1.8", "workerGroupSpecs.scaleStrategy.scaleGate": "1.8",
}

var (
	wholeSpecPath = field.NewPath("cluster", "spec")
	// notAName matches what a field's path has beyond the names below cluster.spec.
	notAName = regexp.MustCompile(`^cluster\.spec\.|\[\d+\]`)
)

func kubeRayFor(path string) string { return firstKubeRay[notAName.ReplaceAllString(path, "")] }

// endsWhenIdle reports whether a field has KubeRay suspend or delete the cluster.
func endsWhenIdle(f strict.ForeignField) bool {
	return f.Pointer == "/idleTerminationOptions" || f.Pointer == "/idleSuspend"
}

func (c ClusterSpec) refuseIdleTermination(errs *Errors) {
	for _, f := range c.Spec.Foreign(wholeSpecPath) {
		errs.AddIf(endsWhenIdle(f), f.Path, "knows nothing of locks, so KubeRay would end a cluster that steps hold; use sharing.idleTimeout")
	}
}

// Typos returns the fields of cluster.spec that no known KubeRay has, and that look like a slip. Only a CRD can tell for sure.
func (c ClusterSpec) Typos() field.ErrorList {
	var errs Errors
	for _, f := range c.Spec.Foreign(wholeSpecPath) {
		errs.AddIf(f.Suspect && !endsWhenIdle(f) && kubeRayFor(f.Path.String()) == "", f.Path, "unknown field; %s", f.Advice)
	}
	return field.ErrorList(errs)
}

func (c ClusterSpec) warnOfForeignFields(errs *Errors) {
	for _, f := range c.Spec.Foreign(wholeSpecPath) {
		errs.AddIf(kubeRayFor(f.Path.String()) == "", f.Path, "is no field of KubeRay 1.8, so the step fails unless the installed CRD has it; %s", f.Advice)
	}
}

// Patch returns the JSON Patch that adds to a RayCluster the fields which its Go type lacks, or nil.
func (c ClusterSpec) Patch() (json.RawMessage, error) {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	var operations []operation
	for _, f := range c.Spec.Foreign(wholeSpecPath) {
		operations = append(operations, operation{"add", "/spec" + f.Pointer, f.Value})
	}
	if len(operations) == 0 {
		return nil, nil
	}
	return json.Marshal(operations)
}

// NotInCRD returns the mistake for a field that the API server does not know. Its path begins with spec.
func (c ClusterSpec) NotInCRD(path string) *field.Error {
	at := field.NewPath("cluster", path)
	if first := kubeRayFor(at.String()); first != "" {
		return strict.FieldError(at, "needs KubeRay %s or later, with its CRDs; upgrade them, or remove the field", first)
	}
	for _, f := range c.Spec.Foreign(wholeSpecPath) {
		if f.Path.String() == at.String() {
			return strict.FieldError(at, "unknown field; %s", f.Advice)
		}
	}
	return strict.FieldError(at, "is not in the installed RayCluster CRD; upgrade KubeRay and its CRDs, or remove the field")
}
