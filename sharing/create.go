package sharing

import (
	"context"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	jsonpatch "github.com/evanphx/json-patch/v5"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func newCluster(name string, claim Claim) *rayv1.RayCluster {
	cluster := claim.Template.DeepCopy()
	cluster.Name = name
	// The sharing labels let people find the cluster, and cost reports attribute it.
	labels := map[string]string{}
	maps.Copy(labels, claim.Key.Labels)
	maps.Copy(labels, cluster.Labels)
	labels[ManagedByLabel], labels[keyLabel] = ManagedBy, claim.Key.short()
	delete(labels, KeepLabel)
	if delete(labels, RunLabel); claim.Key.Run != "" {
		labels[RunLabel] = string(claim.Key.Run)
	}
	cluster.Labels = labels
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, keyAnnotation, claim.Key.Hash)
	if len(claim.Key.Labels) > 0 {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, sharedByAnnotation, strings.Join(slices.Sorted(maps.Keys(claim.Key.Labels)), " "))
	}
	labelPods(&cluster.Spec.HeadGroupSpec.Template.ObjectMeta, claim.Key)
	for i := range cluster.Spec.WorkerGroupSpecs {
		labelPods(&cluster.Spec.WorkerGroupSpecs[i].Template.ObjectMeta, claim.Key)
	}
	return cluster
}

// takenOnPods matches the labels by which KubeRay, Kueue and the engines know pods as theirs.
var takenOnPods = regexp.MustCompile(`^(ray\.io|kueue\.x-k8s\.io)/|^app\.kubernetes\.io/(name|created-by|managed-by)$|^workflows\.argoproj\.io/workflow$`)

// labelPods serves the cost reports that read only pods. The step's own labels win.
func labelPods(template *metav1.ObjectMeta, key Key) {
	for name, value := range key.Labels {
		if !metav1.HasLabel(*template, name) && !takenOnPods.MatchString(name) {
			metav1.SetMetaDataLabel(template, name, value)
		}
	}
}

// create has the API server refuse the fields that its CRD lacks, which it would otherwise drop.
func (p *Pool) create(ctx context.Context, cluster *rayv1.RayCluster, additions json.RawMessage) error {
	strictly := client.FieldValidation(metav1.FieldValidationStrict)
	if len(additions) == 0 {
		return p.client.Create(ctx, cluster, strictly)
	}
	whole, err := patched(cluster, additions)
	if err != nil {
		return err
	}
	if err := p.client.Create(ctx, whole, strictly); err != nil {
		return err
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(whole.Object, cluster)
}

func patched(cluster *rayv1.RayCluster, additions json.RawMessage) (*unstructured.Unstructured, error) {
	patch, err := jsonpatch.DecodePatch(additions)
	if err != nil {
		return nil, err
	}
	cluster.SetGroupVersionKind(rayv1.GroupVersion.WithKind("RayCluster"))
	text, err := json.Marshal(cluster)
	if err != nil {
		return nil, err
	}
	options := jsonpatch.NewApplyOptions()
	// The Go type leaves out an object that has none of the fields that it knows.
	options.EnsurePathExistsOnAdd = true
	if text, err = patch.ApplyWithOptions(text, options); err != nil {
		return nil, err
	}
	whole := &unstructured.Unstructured{}
	return whole, whole.UnmarshalJSON(text)
}
