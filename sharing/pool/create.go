package pool

import (
	"context"
	"encoding/json"

	jsonpatch "github.com/evanphx/json-patch/v5"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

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
