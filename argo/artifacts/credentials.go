package artifacts

import (
	"path"
	"reflect"
	"slices"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	corev1 "k8s.io/api/core/v1"
)

// SecretPath is where a Secret's key is within the volume of credentials.
func SecretPath(name, key string) string { return path.Join("secrets", name, key) }

// ConfigMapPath is the same for a ConfigMap.
func ConfigMapPath(name, key string) string { return path.Join("configmaps", name, key) }

// credentials has a source for each key that a location names.
type credentials []corev1.VolumeProjection

func (c *credentials) add(location wfv1.ArtifactLocation) { c.find(reflect.ValueOf(location)) }

// find goes by type, so that no store's fields have to be listed.
func (c *credentials) find(value reflect.Value) {
	if value = reflect.Indirect(value); value.Kind() != reflect.Struct {
		return
	}
	var source corev1.VolumeProjection
	switch selector := value.Interface().(type) {
	case corev1.SecretKeySelector:
		if selector.Name != "" {
			source.Secret = &corev1.SecretProjection{
				LocalObjectReference: selector.LocalObjectReference,
				Items:                []corev1.KeyToPath{{Key: selector.Key, Path: SecretPath(selector.Name, selector.Key)}},
			}
		}
	case corev1.ConfigMapKeySelector:
		source.ConfigMap = &corev1.ConfigMapProjection{
			LocalObjectReference: selector.LocalObjectReference,
			Items:                []corev1.KeyToPath{{Key: selector.Key, Path: ConfigMapPath(selector.Name, selector.Key)}},
		}
	default:
		for field, inner := range value.Fields() {
			if field.IsExported() {
				c.find(inner)
			}
		}
	}
	if source != (corev1.VolumeProjection{}) &&
		!slices.ContainsFunc(*c, func(other corev1.VolumeProjection) bool { return reflect.DeepEqual(other, source) }) {
		*c = append(*c, source)
	}
}
