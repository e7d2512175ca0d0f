package executor

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/fresh"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

// nextRun returns the same world, as another run has it.
func (w *world) nextRun(name string) *world {
	next := *w
	next.object = &wfv1.Workflow{ObjectMeta: w.meta(name)}
	require.NoError(w, testenv.API.Create(w.Context(), next.object))
	next.run.Name, next.run.UID, next.options.Engine = name, next.object.UID, w.engine
	next.restart()
	return &next
}

func (w *world) endRun() { w.engine.end(w.step("", "")) }

// answer has the node agent give the same reply to all requests whose path ends alike.
func (w *world) answer(suffix string, reply any) {
	w.ray.Intercept(func(out http.ResponseWriter, request *http.Request, next http.Handler) {
		if strings.HasSuffix(request.URL.Path, suffix) {
			assert.NoError(w, json.NewEncoder(out).Encode(reply))
		} else {
			next.ServeHTTP(out, request)
		}
	})
}

// leaveActor has the last job that Ray has taken leave one. The stand-in has no GCS, so it cannot be removed.
func (w *world) leaveActor() {
	accepted := w.ray.Accepted()
	w.ray.HoldActors(ray.Actor{Name: "model", Namespace: "app", Detached: true, Environment: string(accepted[len(accepted)-1].RuntimeEnv)})
}

func TestNextRunClearsUpAfterTheLastWithoutAController(t *testing.T) {
	w := newWorld(t)
	cluster := w.used(anyJob)
	w.endRun()
	next := w.nextRun("next")
	next.expect(next.step("a", anyJob), engine.Pending, "waiting for Ray to start job")
	open, ended := sharing.Visits(w.cluster())
	assert.Empty(t, ended)
	require.Len(t, open, 1)
	assert.Equal(t, next.run.UID, open[0].Run)
	assert.Equal(t, cluster, sharing.RefTo(w.cluster()))
	assert.Len(t, w.ray.Accepted(), 2, "no job has cleared up")
}

func TestNextRunTakesAFreshClusterInDoubtAndSaysWhy(t *testing.T) {
	w := newWorld(t)
	cluster := w.used(anyJob)
	w.leaveActor()
	w.endRun()
	next := w.nextRun("next")
	step := next.running("a", anyJob)
	w.ray.Exit(jobID(step), 0)
	next.expect(step, engine.Succeeded, "It did not use cluster "+cluster.Name+`: the detached actor "model" cannot be removed`)
	assert.Contains(t, w.unfitness(cluster), "sharing.leftovers: keep")
}

func TestNextRunWaitsOnlySoLongForAJobToStop(t *testing.T) {
	w := newWorld(t)
	stopping := w.running("a", anyJob)
	cluster := sharing.RefTo(w.cluster())
	w.endRun()
	next := w.nextRun("next")
	step := next.step("a", anyJob)
	next.expect(step, engine.Pending, "waiting for job "+jobID(stopping)+", whose run has ended, to stop")
	w.clock.Step(fresh.ClearTimeout)
	next.expect(step, engine.Pending, "")
	assert.Contains(t, w.unfitness(cluster), "could not be removed in time")
	assert.NotEqual(t, cluster, *next.record(step).Cluster)
}

func TestRunThatHasLeftSomethingKeepsItsCluster(t *testing.T) {
	for name, policy := range map[string]string{
		"idle": "{idleTimeout: 1s}", "own": "{idleTimeout: 1s, scope: run}", "keeps": "{idleTimeout: 1s, leftovers: keep}", "old": "{maxAge: 1m}",
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			text := anyJob + "sharing: " + policy
			cluster := w.used(text)
			w.leaveActor()
			for _, name := range []string{"second", "third"} {
				w.clock.Step(time.Hour)
				w.reconcileCluster(w.janitor(), cluster)
				require.Equal(t, sharing.StatePrewarmed, sharing.Describe(w.cluster(), w.clock.Now()).State)
				step := w.running(name, text)
				assert.Equal(t, cluster, *w.record(step).Cluster)
				w.ray.Exit(jobID(step), 0)
				w.expect(step, engine.Succeeded, "")
			}
			w.ray.HoldActors()
			w.clock.Step(time.Hour)
			w.reconcileCluster(w.janitor(), cluster)
			assert.NotNil(t, w.cluster().DeletionTimestamp, "it has removed what it had left")
		})
	}
}

func TestStepsShareOnlyIfTheyKeepTheSame(t *testing.T) {
	w := newWorld(t)
	for _, policy := range []string{"{}", "{leftovers: remove, keepPaths: [~/.cache]}", "{leftovers: keep}",
		"{leftovers: keep, keepPaths: [/data]}", "{keepPaths: [/data]}", "{keepPaths: []}"} {
		w.expect(w.step(policy, anyJob+"sharing: "+policy), engine.Pending, "")
	}
	assert.Len(t, w.clusters(), 4)
	for kept, advice := range map[string]string{"cache": "must begin with / or ~/", "~root/a": "must begin with",
		"/tmp/*.db": "without patterns", "/": "set sharing.leftovers to keep"} {
		status := w.expect(w.step(kept, anyJob+"sharing: {keepPaths: ['"+kept+"']}"), engine.Failed, "sharing.keepPaths[0]")
		assert.Contains(t, status.Message, advice)
	}
}

func TestWaitForMemoryIsATurnInAQueue(t *testing.T) {
	w := newWorld(t)
	w.used(anyJob)
	w.answer("/admit", node.Turn{Memory: 2 << 30})
	step := w.step("waits", anyJob+"startTimeout: 1m\nqueueTimeout: 1h")
	for range 2 {
		w.expect(step, engine.Pending, "has 2.0 GiB of memory, and runs as many jobs as fit")
		w.clock.Step(40 * time.Minute)
	}
	w.expect(step, engine.Error, "queueTimeout")
}

func TestWorkerCountsOnlyIfRayHasIt(t *testing.T) {
	w := newWorld(t)
	ref, cluster := w.used(anyJob), w.cluster()
	cluster.Status.DesiredWorkerReplicas, cluster.Status.ReadyWorkerReplicas = 3, 3
	require.NoError(t, testenv.API.Status().Update(t.Context(), cluster))
	step := w.step("next", anyJob)
	w.expect(step, engine.Pending, "to come back: Ray has 2 of its 3 workers")
	w.clock.Step(fresh.WorkersTimeout)
	w.expect(step, engine.Pending, "")
	assert.Equal(t, "Ray has 2 of its 3 workers", w.unfitness(ref))
}

func TestImageThatKubernetesWouldPullAgainIsComparedOnceForEachRun(t *testing.T) {
	const latest = anyJob + "cluster: {image: team/train}"
	for unfit, pulled := range map[string]string{"": "first", "has been rebuilt": "second", "may have been rebuilt": ""} {
		t.Run(unfit, func(t *testing.T) {
			w := newWorld(t)
			ref := w.used(latest)
			setImageID := func(pod *corev1.Pod, id string) {
				pod.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: pod.Spec.Containers[0].Name, ImageID: id}}
				require.NoError(t, testenv.API.Status().Update(t.Context(), pod))
			}
			head := &corev1.Pod{ObjectMeta: w.meta("ray"),
				Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "ray-head", Image: "team/train"}}}}
			head.Labels = map[string]string{kuberay.NameLabel: ref.Name}
			require.NoError(t, testenv.API.Create(t.Context(), head))
			setImageID(head, "first")
			w.clock.SetTime(head.CreationTimestamp.Add(time.Second))

			next := w.nextRun("next")
			probes := func() []corev1.Pod {
				var pods corev1.PodList
				require.NoError(t, testenv.API.List(t.Context(), &pods, client.InNamespace(ref.Namespace),
					client.MatchingLabels{raycluster.WatchLabel: string(next.run.UID)}))
				return pods.Items
			}
			step := next.step("a", latest)
			next.expect(step, engine.Pending, "waiting for a pull of team/train")
			setImageID(&probes()[0], pulled)
			w.clock.Step(2 * fresh.ProbeTimeout)
			next.expect(step, engine.Pending, "")
			assert.Contains(t, w.unfitness(ref), unfit)
			assert.Equal(t, unfit == "", *next.record(step).Cluster == ref)
			next.expect(next.step("b", latest), engine.Pending, "")
			assert.Empty(t, probes())
		})
	}
}

func TestClusterWithoutTheNodeAgentRunsNoOldCode(t *testing.T) {
	w := newWorld(t)
	standing := &rayv1.RayCluster{ObjectMeta: w.meta("standing")}
	standing.Spec.HeadGroupSpec.Template.Spec.Containers = []corev1.Container{{Name: "ray", Image: "ray"}}
	require.NoError(t, testenv.API.Create(t.Context(), standing))
	testenv.MakeReady(t, standing)
	const existing = "entrypoint: work\ncluster: {existing: standing}\nruntimeEnv: "
	status := w.expect(w.step("zip", existing+"{py_modules: ['https://example.com/v2/a.zip', 'https://10.0.0.1/main.zip']}"),
		engine.Failed, "runtimeEnv.py_modules[1]: could run old code")
	assert.Contains(t, status.Message, "rayshare node-agent -n")

	other := w.nextRun("other")
	for environment, pinned := range map[string]bool{
		"{pip: [a==1]}": true, "{pip: [a]}": false, "{uv: {packages: [a]}}": false, "{conda: {dependencies: [zlib]}}": false,
		"{conda: {dependencies: [zlib==1]}}": true,
	} {
		var sent []string
		for i, run := range []*world{w, w, other} {
			run.expect(run.step(environment+strings.Repeat("+", i), existing+environment), engine.Pending, "waiting for Ray to start")
			accepted := w.ray.Accepted()
			sent = append(sent, string(accepted[len(accepted)-1].RuntimeEnv))
		}
		assert.Equal(t, sent[0], sent[1], environment)
		assert.Equal(t, pinned, sent[0] == sent[2], environment)
	}
}

func TestOnlyAClusterThatIsKnownToAskForATokenStartsUnfenced(t *testing.T) {
	for cluster, fenced := range map[string]bool{"{}": false, "{auth: none}": true, "{image: 'rayproject/ray:2.51.0'}": true,
		"{image: 'team/train:1'}": true} {
		t.Run(cluster, func(t *testing.T) {
			w := newWorld(t)
			w.expect(w.step("a", anyJob+"cluster: "+cluster), engine.Pending, "")
			assert.Equal(t, fenced, raycluster.Fenced(w.cluster()))
			disabled := slices.Contains(raycluster.HeadContainer(w.cluster()).Env, corev1.EnvVar{Name: "RAY_AUTH_MODE", Value: "disabled"})
			assert.Equal(t, cluster == "{auth: none}", disabled)
		})
	}
}

func TestStepThatWaitsForItsTurnLeavesAClusterThatIsRetired(t *testing.T) {
	w := newWorld(t)
	cluster := w.used(anyJob)
	w.answer("/admit", node.Turn{Memory: 2 << 30})
	step := w.step("waits", anyJob)
	w.expect(step, engine.Pending, "waiting for its turn")
	require.NoError(t, w.executor.clusters.Pool.Retire(t.Context(), cluster, sharing.RetiredUsed, "its image has been rebuilt"))
	w.expect(step, engine.Pending, "")
	assert.NotEqual(t, cluster, *w.record(step).Cluster)
}
