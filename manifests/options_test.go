package manifests

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/rayshare/rayshare/internal/testenv"
)

const everyOption = "namespaces={rayshare-system},controller.replicas=2,image.pullSecrets={registry},networkPolicy.enabled=true," +
	"monitoring.serviceMonitor=true,monitoring.prometheusRule=true,monitoring.grafanaDashboard=true,monitoring.labels.release=prometheus"

// podSource has the places where the chart's objects describe a pod or a container.
type podSource struct {
	Data map[string]string
	Spec struct {
		Template corev1.PodTemplateSpec
		corev1.Container
	}
}

func TestEveryOptionIsAcceptedAndEveryPodIsRestricted(t *testing.T) {
	api := testenv.Anything(t)
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "rayshare-system",
		Labels: map[string]string{"pod-security.kubernetes.io/enforce": "restricted"}}}
	require.NoError(t, api.Create(t.Context(), namespace))
	admit := func(spec corev1.PodSpec) error {
		return api.Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: "pod"}, Spec: spec},
			client.DryRunAll)
	}
	require.ErrorContains(t, admit(corev1.PodSpec{Containers: []corev1.Container{{Name: "plain", Image: "any"}}}), "violates PodSecurity")

	rendered, err := testenv.RenderChart(t, everyOption)
	require.NoError(t, err, rendered)
	var kinds, pods []string
	for _, object := range testenv.Objects(t, rendered) {
		kinds = append(kinds, object.GetKind())
		if !slices.Contains([]string{"tekton.dev", "monitoring.coreos.com"}, object.GroupVersionKind().Group) {
			assert.NoError(t, api.Create(t.Context(), object.DeepCopy(), client.DryRunAll, client.FieldValidation("Strict")), object.GetName())
		}
		text, err := object.MarshalJSON()
		require.NoError(t, err)
		var source podSource
		if object.GetKind() != "Service" {
			require.NoError(t, yaml.Unmarshal(text, &source))
		}
		pod, container := source.Spec.Template.Spec, source.Spec.Container
		require.NoError(t, yaml.UnmarshalStrict([]byte(source.Data["sidecar.container"]), &container))
		if container.Name = "ours"; container.Image != "" {
			pod.Containers = []corev1.Container{container}
		} else if len(pod.Containers) > 0 {
			assert.Equal(t, []corev1.LocalObjectReference{{Name: "registry"}}, pod.ImagePullSecrets)
		}
		if len(pod.Containers) > 0 {
			pods = append(pods, object.GetKind())
			assert.NoError(t, admit(pod), object.GetName())
		}
	}
	assert.ElementsMatch(t, []string{"Deployment", "Job", "ConfigMap", "StepAction"}, pods)
	assert.Subset(t, kinds, []string{"PodDisruptionBudget", "NetworkPolicy", "Service", "ServiceMonitor", "PrometheusRule"})
	assert.Contains(t, rendered, "--image-pull-secrets=registry")
}

func TestPlainYAMLIsCurrent(t *testing.T) {
	folder := t.TempDir()
	render := exec.CommandContext(t.Context(), "./render", folder)
	render.Env = append(os.Environ(), "PATH="+os.Getenv("KUBEBUILDER_ASSETS")+":"+os.Getenv("PATH"))
	output, err := render.CombinedOutput()
	require.NoError(t, err, string(output))
	files, err := os.ReadDir(folder)
	require.NoError(t, err)
	require.Len(t, files, 3)
	for _, file := range files {
		fresh, err := os.ReadFile(filepath.Join(folder, file.Name()))
		require.NoError(t, err)
		committed, err := os.ReadFile(filepath.Join("plain", file.Name()))
		require.NoError(t, err)
		assert.Equal(t, string(fresh), string(committed), "run: make generate")
	}
}
