package executor

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

// This API server has no Kueue.
func TestQueueWithoutKueueIsAClearError(t *testing.T) {
	w := newWorld(t)
	step := w.step("a", anyJob+"queue: {name: research}")
	w.expect(step, engine.Failed, "queue.name: needs Kueue")
	assert.Nil(t, w.record(step))
}

func TestWaitingForATurnCountsAgainstQueueTimeoutOnly(t *testing.T) {
	w := newWorld(t)
	const limited = anyJob + "sharing: {maxJobs: 1}\n"
	first := w.running("first", limited)
	w.clock.Step(time.Second)
	patient, impatient := w.step("patient", limited), w.step("impatient", limited+"queueTimeout: 1h")
	w.expect(patient, engine.Pending, "sharing.maxJobs")
	w.expect(impatient, engine.Pending, "sharing.maxJobs")

	w.clock.Step(time.Hour)
	w.restart()
	w.expect(patient, engine.Pending, "a job slot")
	w.expect(impatient, engine.Error, "queueTimeout (1h)")

	w.ray.Exit(jobID(first), 0)
	w.expect(first, engine.Succeeded, "")
	w.expect(patient, engine.Pending, "waiting for Ray to start")
	w.clock.Step(14 * time.Minute)
	w.expect(patient, engine.Pending, "waiting for Ray to start")
	w.clock.Step(time.Minute)
	w.awaitKill(patient)
	w.expect(patient, engine.Error, "startTimeout")
}

func TestStepThatGetsItsTurnOnAHungClusterTimesOut(t *testing.T) {
	w := newWorld(t)
	const limited = anyJob + "sharing: {maxJobs: 1}"
	first, second := w.running("first", limited), w.step("second", limited)
	w.expect(second, engine.Pending, "a job slot")
	w.ray.Exit(jobID(first), 0)
	w.expect(first, engine.Succeeded, "")
	w.ray.Refuse("/", http.StatusBadGateway)
	w.expect(second, engine.Pending, "does not answer")
	w.clock.Step(15 * time.Minute)
	w.expect(second, engine.Error, "startTimeout")
	assert.Equal(t, sharing.RetiredBroken, sharing.Retired(w.cluster()))
}

func TestMissingOutputIsAFailureThatKeepsTheCluster(t *testing.T) {
	w := newWorld(t)
	step := w.step("a", anyJob+"sharing: {keep: onFailure}")
	step.RequiredOutputs = []string{engine.OutputExitCode, "loss", "accuracy"}
	w.bind(step)
	w.ray.WriteFile(record.OutputsFile(jobID(step)), `{"loss": null}`)
	w.ray.Exit(jobID(step), 0)
	assert.Contains(t, w.expect(step, engine.Failed, `declared outputs ["accuracy"]`).Message, "is kept until")
}

func TestKeep(t *testing.T) {
	fail := func(w *world, step *engine.Step) { w.ray.Exit(jobID(*step), 1) }
	succeed := func(w *world, step *engine.Step) { w.ray.Exit(jobID(*step), 0) }
	cancel := func(_ *world, step *engine.Step) { step.Cancel = "stopped" }
	for name, tc := range map[string]struct {
		policy string
		end    func(*world, *engine.Step)
		kept   bool
	}{
		"onFailure, failed":    {"onFailure", fail, true},
		"onFailure, succeeded": {"onFailure", succeed, false},
		"onFailure, cancelled": {"onFailure", cancel, false},
		"always, succeeded":    {"always", succeed, true},
		"never, failed":        {"never", fail, false},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			step := w.running("a", anyJob+"sharing: {scope: step, keep: "+tc.policy+"}")
			tc.end(w, &step)
			w.executor.Advance(t.Context(), step)
			status := w.executor.Advance(t.Context(), step)
			require.True(t, status.Phase.Final())
			assert.Equal(t, tc.kept, strings.Contains(status.Message, "is kept until"), status.Message)
			assert.Equal(t, tc.kept, w.sweep().Action == janitor.ActionKeep)
		})
	}
	t.Run("the sweep keeps for a runner that is away", func(t *testing.T) {
		w := newWorld(t)
		step := w.running("a", anyJob+"sharing: {scope: step, keep: onFailure}")
		fail(w, &step)
		w.clock.Step(time.Hour)
		assert.Contains(t, w.sweep().Reason, "kept until")
	})
}

func TestPrewarmHoldsTheClusterUntilTheRunEnds(t *testing.T) {
	w := newWorld(t)
	step := w.step("a", "{prewarm: true, sharing: {idleTimeout: 0s}}")
	w.expect(step, engine.Succeeded, "held until the run ends")
	w.engine.end(step)
	w.clock.Step(time.Hour)
	assert.True(t, w.reconcileRun())
	assert.Equal(t, janitor.ActionKeep, w.sweep().Action)

	step.Holder.Step = ""
	w.finishRun(step)
	assert.False(t, w.reconcileRun())
	assert.Equal(t, janitor.ActionDelete, w.sweep().Action)
}

func TestJobOnAnExistingClusterIsFoundThroughItsRecord(t *testing.T) {
	w := newWorld(t)
	w.expect(w.step("early", anyJob+"cluster: {existing: standing}"), engine.Failed, "has no RayCluster standing")
	spec, err := spec.ClusterSpec{ShortForm: spec.ShortForm{Image: "ray:2.54.0"}, Auth: spec.AuthNone}.RayClusterSpec()
	require.NoError(t, err)
	cluster := &rayv1.RayCluster{ObjectMeta: w.meta("standing"), Spec: spec}
	require.NoError(t, testenv.API.Create(t.Context(), cluster))
	testenv.MakeReady(t, cluster)

	step := w.running("a", anyJob+"cluster: {existing: standing}")
	// The garbage collector goes for the record as soon as the run is deleted.
	require.NoError(t, testenv.API.Delete(t.Context(), w.record(step).Stored))
	w.engine.end(step)
	w.sweep()
	w.sweep()
	assert.Equal(t, ray.Stopped, w.ray.Status(jobID(step)))
	assert.Nil(t, w.record(step))
	assert.Equal(t, cluster.ResourceVersion, w.cluster().ResourceVersion)
}

func TestSuspendedClusterLosesItsJobAndThenGoes(t *testing.T) {
	w := newWorld(t)
	step, cluster := w.running("a", anyJob+"sharing: {keep: always}"), w.cluster()
	require.NoError(t, kube.Edit(t.Context(), testenv.API, cluster, func() bool {
		cluster.Spec.Suspend = new(true)
		return true
	}))
	w.ray.Restart()
	w.expect(step, engine.Error, "was suspended")
	assert.Equal(t, janitor.ActionDelete, w.sweep().Action)
}

func TestTerminalRunCountsAsGoneTenMinutesAfterItsLastHeartbeat(t *testing.T) {
	w := newWorld(t)
	var step engine.Step
	w.run = engine.Run{Kind: "Terminal", Namespace: w.run.Namespace, Name: "run-1", UID: "1"}
	step.Holder = sharing.Holder{Engine: record.TerminalEngine, Kind: w.run.Kind, Name: w.run.Name, UID: w.run.UID, Attempt: "0", Step: "run"}
	w.restart()
	step.Source, step.RunLabels = spec.Source{Text: []byte(anyJob)}, map[string]string{sharing.PoolLabel: "test"}
	w.ray.Run(jobID(w.bind(step)), "")
	w.clock.Step(time.Hour)
	w.expect(step, engine.Running, "")

	w.clock.Step(record.HeartbeatTimeout - time.Second)
	w.sweep()
	assert.Equal(t, ray.Running, w.ray.Status(jobID(step)))
	w.clock.Step(time.Second)
	for range 3 {
		w.sweep()
	}
	assert.Equal(t, ray.Stopped, w.ray.Status(jobID(step)))
	assert.False(t, w.holds(step))
	assert.Nil(t, w.record(step))
}

func TestLargeStepIsNotStarvedBySmallOnesAndSaysWhatItWaitsFor(t *testing.T) {
	w := newWorld(t)
	needing := func(needs string) string {
		return anyJob + "cluster: {workers: [{replicas: 2, resources: {limits: {cpu: 2, nvidia.com/gpu: 1}}}]}\nsharing: {needs: {" + needs + "}}"
	}
	first := w.running("first", needing("cpu: 1"))
	second := w.running("second", needing("CPU: 2.5, gpu: 2"))
	large, small := w.step("large", needing("cpu: 4")), w.step("small", needing("cpu: 500m"))
	w.expect(large, engine.Pending,
		"waiting for 4 cpu (sharing.needs) on cluster "+w.cluster().Name+", which has 4 cpu for all steps; it is number 1")
	w.clock.Step(time.Second)
	for _, step := range []engine.Step{first, second} {
		w.expect(small, engine.Pending, "number 2")
		w.ray.Exit(jobID(step), 0)
		w.expect(step, engine.Succeeded, "")
	}
	w.expect(large, engine.Pending, "waiting for Ray to start")
	w.expect(small, engine.Pending, "number 1")

	for needs, mistake := range map[string]string{
		"cpu: 5": "sharing.needs[cpu]: is more than the cluster can ever have, which is 4 cpu", "gpus: 1": `did you mean "gpu"?`,
		"memory: 1Gi": "set resources.limits.memory", "gpu: -1": "must not be negative",
	} {
		w.expect(w.step(needs, needing(needs)), engine.Failed, mistake)
	}
}

func TestSharedStorageGivesEachClusterAClaimThatGoesWithIt(t *testing.T) {
	w := newWorld(t)
	w.running("before", anyJob)
	w.configure(testConfig + "sharedStorage: {storageClassName: nfs, size: 5Gi}")
	step := w.running("after", anyJob)
	var claims corev1.PersistentVolumeClaimList
	require.NoError(t, testenv.API.List(t.Context(), &claims, client.InNamespace(w.run.Namespace)))
	require.Len(t, claims.Items, 1)
	claim := claims.Items[0]
	assert.Equal(t, "nfs 5Gi [ReadWriteMany]",
		fmt.Sprint(*claim.Spec.StorageClassName, " ", claim.Spec.Resources.Requests.Storage(), " ", claim.Spec.AccessModes))
	assert.Equal(t, w.record(step).Cluster.UID, claim.OwnerReferences[0].UID)
	assert.Len(t, w.clusters(), 2)
}
