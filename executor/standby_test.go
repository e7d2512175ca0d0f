package executor

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

// keepStandbys returns those that steps can claim afterwards.
func (w *world) keepStandbys() []rayv1.RayCluster {
	w.Helper()
	for _, entry := range w.janitor().KeepStandbys(w.Context(), w.run.Namespace) {
		require.Empty(w, entry.Problem)
	}
	return w.standbys()
}

func (w *world) standbys() []rayv1.RayCluster {
	return slices.DeleteFunc(w.clusters(), func(cluster rayv1.RayCluster) bool {
		return !sharing.IsStandby(&cluster) || cluster.DeletionTimestamp != nil
	})
}

func (w *world) withStandbys(entries string) []rayv1.RayCluster {
	w.configure(testConfig + "standby: " + entries)
	w.keepStandbys()
	w.startClusters()
	return w.standbys()
}

func (w *world) reconcile(cluster *rayv1.RayCluster) time.Duration {
	next, err := w.janitor().ReconcileCluster(w.Context(), client.ObjectKeyFromObject(cluster))
	require.NoError(w, err)
	return next
}

func TestFirstStepClaimsAStandbyForGood(t *testing.T) {
	for _, policy := range []string{"scope: labels, maxJobs: 2", "scope: run", "scope: step"} {
		t.Run(policy, func(t *testing.T) {
			w := newWorld(t)
			standby := &w.withStandbys("[{}]")[0]
			assert.Equal(t, sharing.StateStandby, sharing.Describe(standby, w.clock.Now()).State)
			w.clock.Step(24 * time.Hour)
			require.Equal(t, janitor.ActionKeep, w.sweep().Action)

			step := w.step("a", anyJob+"sharing: {"+policy+"}")
			w.expect(step, engine.Pending, "waiting for Ray to start")
			require.Equal(t, standby.UID, w.record(step).Cluster.UID)
			assert.False(t, w.record(step).ColdStart)
			assert.Equal(t, standby.Spec, w.cluster().Spec)
			assert.Equal(t, w.record(step).Key.Hash, sharing.Describe(w.cluster(), w.clock.Now()).KeyHash)

			assert.LessOrEqual(t, w.reconcile(standby), 10*time.Second)
			require.Empty(t, w.keepStandbys(), "the step goes first")
			w.clock.Step(45 * time.Second)
			w.reconcile(standby)
			require.Len(t, w.standbys(), 1)
			w.ray.Exit(jobID(step), 0)
			w.expect(step, engine.Succeeded, "")
			w.clock.Step(time.Hour)
			w.reconcile(standby)
			used, err := sharing.Read(t.Context(), testenv.API, sharing.RefTo(standby))
			require.NoError(t, err)
			assert.NotNil(t, used.DeletionTimestamp)
		})
	}
}

func TestStepsThatStartAtOnceClaimOneStandbyForEachPool(t *testing.T) {
	w := newWorld(t)
	w.withStandbys("[{count: 2}, {count: 2}]")
	var steps []engine.Step
	var drivers sync.WaitGroup
	for i := range 12 {
		step := w.step(fmt.Sprint(i), anyJob)
		step.RunLabels[sharing.PoolLabel] = fmt.Sprint("pool-", i%3)
		steps = append(steps, step)
		drivers.Go(func() { New(w.run, w.options).Advance(t.Context(), step) })
	}
	drivers.Wait()
	for _, step := range steps {
		w.expect(step, engine.Pending, "waiting for Ray to start")
		cluster, err := sharing.Read(t.Context(), testenv.API, *w.record(step).Cluster)
		require.NoError(t, err)
		assert.Equal(t, step.RunLabels[sharing.PoolLabel], cluster.Labels[sharing.PoolLabel])
	}
	assert.Len(t, w.clusters(), 4)
	assert.Len(t, w.standbys(), 1)
}

func TestStepThatAsksForAnotherClusterLeavesTheStandby(t *testing.T) {
	for _, text := range []string{"cluster: {image: other}", "cluster: {auth: none}", "cluster: {metadata: {labels: {a: b}}}",
		"sharing: {maxAge: 1m}"} {
		t.Run(text, func(t *testing.T) {
			w := newWorld(t)
			w.withStandbys("[{}]")
			w.clock.Step(2 * time.Minute)
			w.expect(w.step("a", anyJob+text), engine.Pending, "KubeRay's operator")
			assert.Len(t, w.standbys(), 1)
		})
	}
}

func TestStandbysGoOnceNothingAsksForThem(t *testing.T) {
	for name, change := range map[string]func(*world){
		"the count": func(w *world) { w.configure(testConfig + "standby: [{count: 0}]") },
		"the profile": func(w *world) {
			w.configure(testConfig + "standby: [{}]\nprofiles: {default: {cluster: {image: new}}}")
		},
		"its maxAge": func(w *world) {
			w.configure(testConfig + "standby: [{}]\nprofiles: {default: {sharing: {maxAge: 1h}}}")
		},
		"a broken configuration":  func(w *world) { w.configure(testConfig + "stanbdy: [{}]") },
		"the end of the schedule": func(w *world) { w.clock.Step(3 * time.Hour) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			old := w.withStandbys(fmt.Sprintf(`[{schedule: "* %d * * *"}]`, w.clock.Now().Hour()))
			require.Len(t, old, 1)
			change(w)
			assert.False(t, slices.ContainsFunc(w.keepStandbys(), func(cluster rayv1.RayCluster) bool { return cluster.UID == old[0].UID }))
		})
	}
}

func TestStandbyIsReplacedAtHalfOfItsMaxAge(t *testing.T) {
	w := newWorld(t)
	standby := &w.withStandbys("[{}]\nprofiles: {default: {sharing: {maxAge: 1h}}}")[0]
	w.clock.Step(29 * time.Minute)
	require.Equal(t, janitor.ActionKeep, w.sweep().Action)
	w.clock.Step(2 * time.Minute)
	assert.Contains(t, w.sweep().Reason, "half of its maxAge")
	assert.NotEqual(t, standby.UID, w.keepStandbys()[0].UID)
}

func TestRemovalOfAStandbyLosesToItsClaim(t *testing.T) {
	w := newWorld(t)
	standby := &w.withStandbys("[{}]")[0]
	w.expect(w.step("a", anyJob), engine.Pending, "waiting for Ray to start")
	dropped, err := w.executor.clusters.Pool.DropStandby(t.Context(), standby)
	require.NoError(t, err)
	assert.False(t, dropped)
	assert.Nil(t, w.cluster().DeletionTimestamp)
}

func TestWrongStandbyIsReportedAndFailsNoStep(t *testing.T) {
	w := newWorld(t)
	w.configure(testConfig + "standby: [{profile: gpu}, {}]")
	report := w.janitor().KeepStandbys(t.Context(), w.run.Namespace)
	require.Len(t, report, 1)
	assert.Contains(t, report[0].Problem, `standby[0].profile: the ConfigMap rayshare has no profile "gpu"`)
	w.bind(w.step("a", anyJob))
	assert.True(t, sharing.Claimed(w.cluster()))
}

func TestStandbyYieldsToAResourceQuotaAndStaysAway(t *testing.T) {
	w := newWorld(t)
	standby := &w.withStandbys("[{}]")[0]
	step := w.step("a", anyJob+"cluster: {image: other}")
	w.expect(step, engine.Pending, "")
	assert.Positive(t, w.reconcile(standby))
	require.Len(t, w.standbys(), 1)
	refused, err := sharing.Read(t.Context(), testenv.API, *w.record(step).Cluster)
	require.NoError(t, err)
	testenv.SetConditions(t, refused,
		metav1.Condition{Type: string(rayv1.RayClusterReplicaFailure), Status: metav1.ConditionTrue, Message: "exceeded quota: gpus"})
	w.reconcile(standby)
	assert.Empty(t, w.keepStandbys())
	w.expect(step, engine.Pending, "ResourceQuota")
	testenv.MakeReady(t, refused)
	assert.Empty(t, w.keepStandbys(), "the step may yet need room for its submitter")
	w.expect(step, engine.Pending, "waiting for Ray to start")
	assert.Len(t, w.keepStandbys(), 1)
}

func TestStandbyYieldsToAPodThatFindsNoNodeForWantOfWhatItAsksFor(t *testing.T) {
	for lacking, left := range map[string]int{"nvidia.com/gpu": 0, "example.com/fpga": 1} {
		t.Run(lacking, func(t *testing.T) {
			w := newWorld(t)
			standby := &w.withStandbys("[{}]\nprofiles: {default: {cluster: {head: {resources: {limits: {nvidia.com/gpu: 1}}}}}}")[0]
			step := w.step("a", anyJob+"cluster: {image: other}")
			w.expect(step, engine.Pending, "")
			own, err := sharing.Read(t.Context(), testenv.API, *w.record(step).Cluster)
			require.NoError(t, err)
			testenv.SetConditions(t, own, metav1.Condition{Type: string(rayv1.HeadPodReady), Status: metav1.ConditionFalse})
			w.addPod("head", map[string]string{kuberay.NameLabel: own.Name}, corev1.PodStatus{Conditions: []corev1.PodCondition{{
				Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable,
				Message: "0/3 nodes are available: 3 Insufficient " + lacking + ". preemption: 0/3 nodes are available.",
			}}})
			w.expect(step, engine.Pending, "Insufficient")
			w.reconcile(standby)
			assert.Len(t, w.keepStandbys(), left)
			testenv.MakeReady(t, own)
			w.expect(step, engine.Pending, "waiting for Ray to start")
			assert.Len(t, w.keepStandbys(), 1)
		})
	}
}

func TestStandbyIsNotReplacedBesideTheShortRunThatHasClaimedIt(t *testing.T) {
	w := newWorld(t)
	standby := &w.withStandbys("[{}]")[0]
	w.expect(w.step("a", anyJob), engine.Pending, "waiting for Ray to start")
	w.clock.Step(20 * time.Second)
	require.Empty(t, w.keepStandbys())
	visit, _ := sharing.VisitOf(w.cluster(), w.run.UID)
	require.NoError(t, w.executor.clusters.Pool.EndVisit(t.Context(), sharing.RefTo(standby), visit))
	assert.Len(t, w.keepStandbys(), 1)
}

func TestStandbyThatDoesNotStartIsReportedAndReplaced(t *testing.T) {
	w := newWorld(t)
	w.configure(testConfig + "standby: [{}]")
	first := w.keepStandbys()[0]
	w.clock.Step(14 * time.Minute)
	require.Equal(t, first.UID, w.keepStandbys()[0].UID)
	w.clock.Step(2 * time.Minute)
	assert.Contains(t, w.janitor().KeepStandbys(t.Context(), w.run.Namespace)[0].Problem, "has not been ready for startTimeout (15m")
	assert.NotEqual(t, first.UID, w.standbys()[0].UID)
}

func TestClaimedStandbysPodsGetTheSharingLabels(t *testing.T) {
	w := newWorld(t)
	standby := &w.withStandbys("[{}]")[0]
	pod := w.addPod("head", map[string]string{kuberay.NameLabel: standby.Name}, corev1.PodStatus{})
	pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(standby, rayv1.GroupVersion.WithKind("RayCluster"))}
	require.NoError(t, testenv.API.Update(t.Context(), pod))
	w.expect(w.step("a", anyJob), engine.Pending, "")
	w.reconcile(standby)
	require.NoError(t, testenv.API.Get(t.Context(), client.ObjectKeyFromObject(pod), pod))
	assert.Equal(t, "test", pod.Labels[sharing.PoolLabel])
}

func TestHeadIsWarmedUpOnlyWhileNoJobIsAboutToCome(t *testing.T) {
	headReady := metav1.Condition{Type: string(rayv1.HeadPodReady), Status: metav1.ConditionTrue}
	for text, want := range map[string]bool{
		twoWorkers: true, "prewarm: true": true, twoWorkers + "submitter: {waitForWorkers: false}": false,
	} {
		t.Run(text, func(t *testing.T) {
			w := newWorld(t)
			w.executor.Advance(t.Context(), w.step("a", text))
			testenv.SetConditions(t, w.cluster(), headReady)
			w.clock.SetTime(w.cluster().Status.Conditions[0].LastTransitionTime.Time)
			next := w.reconcile(w.cluster())
			require.Empty(t, w.ray.Accepted(), "the workers may be ready in a moment")
			w.clock.Step(min(next, 3*time.Second))
			w.reconcile(w.cluster())
			assert.Equal(t, want, w.ray.Status(job.WarmUpID) != "")
		})
	}
}
