package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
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
	controller.SetArgs(append([]string{"--kubeconfig", kubeconfig(t), "-n", namespace, "--namespaces", namespace, "--probe-address=0",
		"--metrics-address=0"}, flags...))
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
	run := &pipelinev1.TaskRun{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "train", Finalizers: []string{engine.Finalizer}}}
	require.NoError(t, testenv.API.Create(t.Context(), run))
	require.NoError(t, testenv.API.Delete(t.Context(), run))
	require.Eventually(t, func() bool {
		return apierrors.IsNotFound(testenv.API.Get(t.Context(), client.ObjectKeyFromObject(run), &pipelinev1.TaskRun{}))
	}, testenv.Patience, testenv.Tick)
}

func (m *team) store(manifest string) *unstructured.Unstructured {
	object := testenv.Objects(m, manifest)[0]
	object.SetNamespace(m.namespace)
	require.NoError(m, testenv.API.Create(m.Context(), object))
	return object
}

// malformedCluster has a quantity that fits the CRD's pattern, and that Go's type refuses.
const malformedCluster = `{headGroupSpec: {template: {spec: {containers: [{name: ray, resources: {limits: {cpu: "1e1.5"}}}]}}}}`

func TestObjectsThatTheirGoTypesRefuseHoldUpNoRun(t *testing.T) {
	require.NoError(t, testenv.Install(t.Context(), testenv.Argo, testenv.Tekton))
	m := newTeam(t)
	const twoPlugins = "{name: a, plugin: {rayshare: {}, entrypoint: x}}"
	var runs []*unstructured.Unstructured
	for _, kind := range []struct {
		apiVersion, kind, refused string
		run                       bool
	}{
		{"argoproj.io/v1alpha1", "Workflow", "spec: {templates: [" + twoPlugins + "]}", true},
		{"argoproj.io/v1alpha1", "Workflow", "spec: {}, status: {startedAt: yesterday}", true},
		{"argoproj.io/v1alpha1", "WorkflowTaskSet", "spec: {tasks: {a: " + twoPlugins + "}}", false},
		{"tekton.dev/v1", "PipelineRun", "spec: {timeouts: {pipeline: soon}}", true},
		{"tekton.dev/v1", "TaskRun", "spec: {timeout: soon}", true},
		{"ray.io/v1", "RayCluster", "spec: " + malformedCluster, false},
		{"ray.io/v1", "RayJob", "spec: {rayClusterSpec: " + malformedCluster + "}", false},
	} {
		store := func(content string) *unstructured.Unstructured {
			return m.store(fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {generateName: a-, finalizers: [%s]}, %s}", kind.apiVersion,
				kind.kind, engine.Finalizer, content))
		}
		refused := store(kind.refused)
		typed, err := testenv.API.Scheme().New(refused.GroupVersionKind())
		require.NoError(t, err)
		require.Error(t, testenv.API.Get(t.Context(), client.ObjectKeyFromObject(refused), typed.(client.Object)), kind.refused)
		if kind.run {
			store(kind.refused)
			runs = append(runs, refused, store("spec: {}"))
		}
	}
	startController(t, m.namespace, "--sweep-period=1s")
	for _, run := range runs {
		require.NoError(t, testenv.API.Delete(t.Context(), run))
	}
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		for _, run := range runs {
			assert.True(c, apierrors.IsNotFound(testenv.API.Get(t.Context(), client.ObjectKeyFromObject(run), run.DeepCopy())), run.GetKind())
		}
	}, testenv.Patience, 10*testenv.Tick)
	m.awaitMetrics(`rayshare_sweeps_total{.*"ok"} [1-9]`, `rayshare_cache_stopped{.*} 0`)
}

func TestStoppedCacheShowsInAMetricUntilItResumes(t *testing.T) {
	m := newTeam(t)
	edited := m.store(fmt.Sprintf("{apiVersion: ray.io/v1, kind: RayCluster, metadata: {name: edited, labels: {%s: %s}}, spec: %s}",
		sharing.ManagedByLabel, sharing.ManagedBy, malformedCluster))
	startController(t, m.namespace)
	m.awaitMetrics(`rayshare_cache_stopped{.*} 1`)
	require.NoError(t, testenv.API.Delete(t.Context(), edited))
	m.awaitMetrics(`rayshare_cache_stopped{.*} 0`)
}

func TestControllerEndsTheExitHookThatAStoppedWorkflowWaitsFor(t *testing.T) {
	require.NoError(t, testenv.Install(t.Context(), testenv.Argo))
	m := newTeam(t)
	strand := func(name string) client.Object {
		return m.store(`{apiVersion: argoproj.io/v1alpha1, kind: Workflow, metadata: {name: ` + name + `},
  spec: {shutdown: Stop, templates: [{name: tidy, plugin: {rayshare: {}}}]},
  status: {phase: Running, nodes: {hook: {id: hook, name: "` + name + `[0].fit.onExit", displayName: fit.onExit, type: Plugin, phase: Pending, templateName: tidy}}}}`)
	}
	awaitEnd := func(wf client.Object) {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			var current wfv1.Workflow
			require.NoError(c, testenv.API.Get(t.Context(), client.ObjectKeyFromObject(wf), &current))
			assert.Equal(c, wfv1.NodeFailed, current.Status.Nodes["hook"].Phase)
		}, testenv.Patience, testenv.Tick, wf.GetName())
	}
	early := strand("before-the-controller")
	startController(t, m.namespace)
	awaitEnd(early)
	awaitEnd(strand("after-the-controller"))
}
