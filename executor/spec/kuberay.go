package spec

import (
	"encoding/json"
	"regexp"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/internal/strict"
)

// The installed CRD decides which fields cluster.spec has, and not the version of our Go types.
func init() { strict.AllowForeign[rayv1.RayClusterSpec]() }

// firstKubeRay has the first version of KubeRay for each field that 1.4 lacks.
var firstKubeRay = map[string]string{
	"headGroupSpec.labels": "1.5", "headGroupSpec.resources": "1.5", "workerGroupSpecs.labels": "1.5", "workerGroupSpecs.resources": "1.5",

	"upgradeStrategy": "1.6",

	"autoscalerOptions.args": "1.7", "autoscalerOptions.command": "1.7", "gcsFaultToleranceOptions.backend": "1.7",
	"gcsFaultToleranceOptions.storage": "1.7",
	"headGroupSpec.ingressOptions":     "1.7", "historyServerOptions": "1.7", "networkPolicy": "1.7", "tlsOptions": "1.7",
	"workerGroupSpecs.priority": "1.7",

	"gcsFaultToleranceOptions.activePassiveHeadOptions": "1.8", "historyServerOptions.collectorOptions.securityContext": "1.8",
	"workerGroupSpecs.labelRefs": "1.8", "workerGroupSpecs.scaleStrategy.scaleGate": "1.8",
}

var (
	// WholeSpecPath is the field that holds a RayClusterSpec.
	WholeSpecPath = field.NewPath("cluster", "spec")
	// notAName matches what a field's path has beyond the names below cluster.spec.
	notAName = regexp.MustCompile(`^cluster\.spec\.|\[\d+\]`)
)

// KubeRayFor returns the first KubeRay that has a field of cluster.spec, if 1.4 lacks it.
func KubeRayFor(path string) string { return firstKubeRay[notAName.ReplaceAllString(path, "")] }

// Patch returns the JSON Patch that adds to a RayCluster the fields which its Go type lacks, or nil.
func (c ClusterSpec) Patch() (json.RawMessage, error) {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value any    `json:"value"`
	}
	var operations []operation
	for _, f := range c.Spec.Foreign(WholeSpecPath) {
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
	if first := KubeRayFor(at.String()); first != "" {
		return strict.FieldError(at, "needs KubeRay %s or later, with its CRDs; upgrade them, or remove the field", first)
	}
	for _, f := range c.Spec.Foreign(WholeSpecPath) {
		if f.Path.String() == at.String() {
			return strict.FieldError(at, "unknown field; %s", f.Advice)
		}
	}
	return strict.FieldError(at, "is not in the installed RayCluster CRD; upgrade KubeRay and its CRDs, or remove the field")
}
