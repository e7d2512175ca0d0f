package check

import (
	"testing"

	"github.com/stretchr/testify/assert"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

func TestVersionComesFromTheTagOrElseTheLabel(t *testing.T) {
	for image, want := range map[string]string{"a:v1.2.3": "1.2.3", "host:5000/a@sha256:12": "9.9", "a:nightly": "9.9"} {
		d := Deployment{&appsv1.Deployment{}}
		d.Labels, d.Spec.Template.Spec.Containers = map[string]string{"app.kubernetes.io/version": "v9.9"}, []corev1.Container{{Image: image}}
		assert.Equal(t, want, d.Version().String(), image)
	}
}
