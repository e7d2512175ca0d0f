package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/testenv"
)

// This API server has KubeRay's resources, and at first no engine's.
func TestMain(m *testing.M) { testenv.Main(m, testenv.Ray) }

func TestPlatformExamplesAreValid(t *testing.T) {
	stdout, _, err := call(t, newValidateCommand(), "", exampleConfig)
	require.NoError(t, err, stdout)
	require.NoError(t, testenv.Install(t.Context(), testenv.Kueue))
	files, err := filepath.Glob("../../examples/platform/*")
	require.NoError(t, err)
	for _, file := range files {
		text, err := os.ReadFile(file)
		require.NoError(t, err)
		objects := testenv.Objects(t, string(text))
		require.NotEmpty(t, objects, file)
		for _, object := range objects {
			object.SetNamespace("default")
			assert.NoError(t, testenv.Anything(t).Create(t.Context(), object, client.DryRunAll, client.FieldValidation("Strict")), file)
		}
	}
}

func kubeconfig(t *testing.T) string { return testenv.Kubeconfig(t, testenv.API.Config) }

func startController(t *testing.T, namespace string, flags ...string) {
	controller := newControllerCommand()
	controller.SetArgs(append(flags, "--kubeconfig", kubeconfig(t), "-n", namespace, "--namespaces", namespace, "--probe-address=0", "--metrics-address=0"))
	done := make(chan error)
	go func() { done <- controller.ExecuteContext(t.Context()) }()
	t.Cleanup(func() { assert.NoError(t, <-done) })
}

func TestControllerLeadsWithoutAnEngineAndNoticesOneThatComesLater(t *testing.T) {
	namespace := testenv.Namespace(t)
	startController(t, namespace)

	leases, err := client.New(testenv.API.Config, client.Options{})
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		return leases.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "rayshare-controller"}, &coordinationv1.Lease{}) == nil
	}, testenv.Patience, testenv.Tick)

	require.NoError(t, testenv.Install(t.Context(), testenv.Tekton))
	run := &pipelinev1.TaskRun{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "train", Finalizers: []string{executor.Finalizer}}}
	require.NoError(t, testenv.API.Create(t.Context(), run))
	require.NoError(t, testenv.API.Delete(t.Context(), run))
	require.Eventually(t, func() bool {
		return apierrors.IsNotFound(testenv.API.Get(t.Context(), client.ObjectKeyFromObject(run), &pipelinev1.TaskRun{}))
	}, testenv.Patience, testenv.Tick)
}
