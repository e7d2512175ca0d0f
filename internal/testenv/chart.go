package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

// RenderChart returns what `helm template` prints for the namespace rayshare-system and these --set values.
func RenderChart(tb testing.TB, values ...string) (string, error) {
	_, file, _, _ := runtime.Caller(0)
	args := []string{
		"template", "rayshare", filepath.Join(filepath.Dir(file), "../../manifests/chart"),
		"--namespace", "rayshare-system", "--kube-version", "1.34.0", "--set", "image.repository=example/rayshare",
	}
	for _, value := range values {
		args = append(args, "--set", value)
	}
	output, err := exec.CommandContext(tb.Context(), filepath.Join(os.Getenv("KUBEBUILDER_ASSETS"), "helm"), args...).CombinedOutput()
	return string(output), err
}

// Objects returns the documents of a manifest.
func Objects(tb testing.TB, manifest string) []*unstructured.Unstructured {
	var objects []*unstructured.Unstructured
	for document := range strings.SplitSeq(manifest, "\n---\n") {
		object := &unstructured.Unstructured{}
		require.NoError(tb, yaml.UnmarshalStrict([]byte(document), &object.Object))
		if len(object.Object) > 0 {
			objects = append(objects, object)
		}
	}
	return objects
}

// Anything returns a client for all of Kubernetes' own types, and for any installed kind as unstructured.
func Anything(tb testing.TB) client.Client {
	c, err := client.New(API.Config, client.Options{})
	require.NoError(tb, err)
	return c
}
