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
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, keyAnnotation, claim.Key.Hash)
	labelCluster(cluster, claim.Key)
	LabelPod(&cluster.Spec.HeadGroupSpec.Template.ObjectMeta, claim.Key.Labels)
	for i := range cluster.Spec.WorkerGroupSpecs {
		LabelPod(&cluster.Spec.WorkerGroupSpecs[i].Template.ObjectMeta, claim.Key.Labels)
	}
	return cluster
}

// labelCluster says whose a cluster is. The sharing labels let people find it, and cost reports attribute it.
func labelCluster(cluster *rayv1.RayCluster, key Key) {
	labels := map[string]string{}
	maps.Copy(labels, key.Labels)
	maps.Copy(labels, cluster.Labels)
	labels[ManagedByLabel], labels[keyLabel] = ManagedBy, key.short()
	delete(labels, KeepLabel)
	delete(labels, StandbyLabel)
	if delete(labels, RunLabel); key.Run != "" {
		labels[RunLabel] = string(key.Run)
	}
	cluster.Labels = labels
	if len(key.Labels) > 0 {
		metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, sharedByAnnotation, strings.Join(slices.Sorted(maps.Keys(key.Labels)), " "))
	}
}

// takenOnPods matches the labels by which KubeRay, Kueue and the engines know pods as theirs.
var takenOnPods = regexp.MustCompile(`^(ray\.io|kueue\.x-k8s\.io)/|^app\.kubernetes\.io/(name|created-by|managed-by)$|^workflows\.argoproj\.io/workflow$`)

// LabelPod gives a pod or its template the sharing labels, for the cost reports that read only pods. The step's own labels win.
func LabelPod(template *metav1.ObjectMeta, sharedBy map[string]string) {
	for name, value := range sharedBy {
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
