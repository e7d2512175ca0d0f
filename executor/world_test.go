package executor

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/ray/raytest"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Ray, testenv.Argo) }

const testConfig = `
defaults:
  cluster: {image: "rayproject/ray:2.54.0"}
  submitter: {mode: inline}
`

// world is a namespace with one run, on a real API server and a stand-in for Ray.
type world struct {
	*testing.T
	run      engine.Run
	object   *wfv1.Workflow
	clock    *clocktesting.FakeClock
	ray      *raytest.Ray
	engine   *testEngine
	options  engine.Options
	executor *Executor
}

func newWorld(t *testing.T) *world {
	t.Parallel()
	w := &world{T: t, ray: raytest.Start(t), clock: clocktesting.NewFakeClock(time.Now().UTC()), engine: &testEngine{}}
	w.object = &wfv1.Workflow{ObjectMeta: metav1.ObjectMeta{Namespace: testenv.Namespace(t), Name: "train"}}
	require.NoError(t, testenv.API.Create(t.Context(), w.object))
	w.run = engine.Run{APIVersion: "argoproj.io/v1alpha1", Kind: "Workflow", Namespace: w.object.Namespace, Name: w.object.Name,
		UID: w.object.UID}
	w.options = engine.Options{Client: testenv.API, Clock: w.clock, Route: w.ray.Route, Image: engine.Image{Name: "rayshare:test"}}
	w.configure(testConfig)
	w.restart()
	return w
}

// restart replaces the executor, as after a crash.
func (w *world) restart() { w.executor = New(w.run, w.options) }

func (w *world) janitor() *janitor.Janitor { return janitor.New(w.options, w.engine) }

func (w *world) meta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: w.run.Namespace, Name: name}
}

func (w *world) configure(text string) {
	configMap := &corev1.ConfigMap{ObjectMeta: w.meta(config.ConfigMapName), Data: map[string]string{config.ConfigMapKey: text}}
	require.NoError(w, client.IgnoreNotFound(testenv.API.Delete(w.Context(), configMap)))
	require.NoError(w, testenv.API.Create(w.Context(), configMap))
}

func (w *world) step(name, text string) engine.Step {
	return engine.Step{
		Holder: sharing.Holder{Engine: w.engine.Name(), Kind: w.run.Kind, Name: w.run.Name, UID: w.run.UID, Attempt: "0", Step: name},
		Name:   name, Source: spec.Source{Text: []byte(text)}, RunLabels: map[string]string{sharing.PoolLabel: "test"},
	}
}

func jobID(step engine.Step) string { return record.NameOf(step.Holder) }

// expect advances step once, and checks its phase and that its message has text.
func (w *world) expect(step engine.Step, phase engine.Phase, text string) engine.Status {
	w.Helper()
	status := w.executor.Advance(w.Context(), step)
	require.Equal(w, phase, status.Phase, status.Message)
	require.Contains(w, status.Message, text)
	return status
}

func (w *world) clusters() []rayv1.RayCluster { return testenv.Clusters(w, w.run.Namespace) }

func (w *world) cluster() *rayv1.RayCluster {
	w.Helper()
	clusters := w.clusters()
	require.Len(w, clusters, 1)
	return &clusters[0]
}

// startClusters plays KubeRay.
func (w *world) startClusters() {
	for _, cluster := range w.clusters() {
		if !sharing.Provisioned(&cluster) {
			testenv.MakeReady(w, &cluster)
		}
	}
}

// bind takes a new step to where it is bound, and its job pending on Ray, if it is inline.
func (w *world) bind(step engine.Step) engine.Step {
	w.Helper()
	w.expect(step, engine.Pending, "")
	w.startClusters()
	w.expect(step, engine.Pending, "")
	require.NotZero(w, w.record(step).Bound)
	return step
}

// running takes a new inline step to where its job runs.
func (w *world) running(name, text string) engine.Step {
	w.Helper()
	step := w.bind(w.step(name, text))
	w.ray.Run(jobID(step), "epoch 1\n")
	w.expect(step, engine.Running, "is running on cluster")
	return step
}

func (w *world) record(step engine.Step) *record.Record {
	r, err := record.Read(w.Context(), testenv.API, w.run.Namespace, step.Holder)
	require.NoError(w, err)
	return r
}

// hook returns the JSON fields that tell the node agent whose a job is.
func (w *world) hook(step engine.Step) string {
	visit, _ := sharing.VisitOf(w.cluster(), w.run.UID)
	return fmt.Sprintf(`"job": %q, "run": %q, "since": %d, "step": %q`, jobID(step), visit.ID(), w.record(step).Created.UnixMilli(),
		record.KeyOf(w.run.UID, step.Holder.Step))
}

func (w *world) holds(step engine.Step) bool {
	for _, cluster := range w.clusters() {
		if lock, found := sharing.LockOf(&cluster, step.Holder); found && lock.Held() {
			return true
		}
	}
	return false
}

func (w *world) rayJobs() []rayv1.RayJob {
	var list rayv1.RayJobList
	require.NoError(w, testenv.API.List(w.Context(), &list, client.InNamespace(w.run.Namespace)))
	return list.Items
}

// addPod plays the kubelet.
func (w *world) addPod(name string, labels map[string]string, status corev1.PodStatus) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: w.meta(name), Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "main", Image: "any"}}}}
	pod.Labels = labels
	require.NoError(w, testenv.API.Create(w.Context(), pod))
	pod.Status = status
	require.NoError(w, testenv.API.Status().Update(w.Context(), pod))
	return pod
}

// testEngine calls every step alive until the test ends it.
type testEngine struct {
	over sync.Map
	err  error
}

func (*testEngine) Name() string { return "test" }

func (e *testEngine) Alive(_ context.Context, reader client.Reader, _ string, holder sharing.Holder) (bool, error) {
	if lent, isLent := reader.(kube.ReadOnce); isLent {
		reader = lent.Reader
	}
	if _, stale := reader.(staleCache); stale {
		return false, nil
	}
	_, over := e.over.Load(holder)
	return !over, e.err
}

func (*testEngine) Kinds() []engine.RunKind {
	return []engine.RunKind{{Run: &wfv1.Workflow{},
		Finished: func(run client.Object) time.Time { return run.(*wfv1.Workflow).Status.FinishedAt.Time }}}
}

func (e *testEngine) end(steps ...engine.Step) {
	for _, step := range steps {
		e.over.Store(step.Holder, true)
	}
}

// staleCache is a cache in which testEngine finds no step alive.
type staleCache struct{ client.Reader }
