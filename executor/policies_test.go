package executor

import (
	"net/http"
	"strings"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/lib/kube"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

func TestStepPastALimitIsRefusedWithItsName(t *testing.T) {
	for step, limit := range map[string]string{
		"jobTimeout: 25h":                                                                    "jobTimeout: is 25h, and the platform's limits.maxJobTimeout is 24h",
		"sharing: {idleTimeout: 2h}":                                                         "limits.maxIdleTimeout",
		"sharing: {keep: always, keepFor: forever}":                                          "limits.maxKeepFor",
		"cluster: {workers: [{name: a, replicas: 9}]}":                                       "cluster: can have 9 workers, and the platform's limits.maxWorkers is 8",
		"cluster: {head: {resources: {limits: {amd.com/gpu: 5}}}}":                           "limits.maxGPUs",
		"profile: gpu\ncluster: {autoscaling: true, workers: [{name: gpu, maxReplicas: 5}]}": "can have 5 GPUs",
		"profile: whole\ncluster: {spec: {workerGroupSpecs: [{groupName: a, replicas: 1, minReplicas: 3, numOfHosts: 3, " +
			"template: {spec: {containers: [{name: a, image: b}]}}}]}}": "can have 9 workers",
	} {
		mistakes := mistakesIn(t, platform(t), Source{Text: []byte(anyJob + step)})
		require.Len(t, mistakes, 1, step)
		assert.Contains(t, mistakes[0], limit)
	}
}

func TestLimitsLowerTheBuiltInDefaults(t *testing.T) {
	config, err := ParseConfig([]byte(testConfig + "limits: {maxJobTimeout: 1h, maxIdleTimeout: 1m, maxKeepFor: 2h, requireQueue: true, queues: [a]}"))
	require.NoError(t, err)
	spec := effective(t, config, anyJob+"queue: {name: a}\nsharing: {keep: always}")
	assert.Equal(t, []string{"1h", "1m", "2h"}, []string{spec.JobTimeout.String(), spec.Sharing.IdleTimeout.String(), spec.Sharing.KeepFor.String()})

	assert.Contains(t, mistakesIn(t, config, Source{Text: []byte(anyJob)})[0], "limits.requireQueue")
	assert.Contains(t, mistakesIn(t, config, Source{Text: []byte(anyJob + "queue: {name: b}")})[0], "limits.queues")
	assert.Equal(t, "standing", effective(t, config, anyJob+"cluster: {existing: standing}").Cluster.Existing, "it starts no cluster, and needs no queue")
}

func TestGroupOptionsGoOnTopOfTheClusters(t *testing.T) {
	spec, err := effective(t, platform(t), anyJob+`
cluster:
  autoscaling: true
  env: [{name: A, value: all}, {name: B, value: all}]
  labels: {a: all}
  tolerations: [{key: all}]
  serviceAccountName: all
  rayStartParams: {a: all}
  workers:
  - {name: gpu, minReplicas: 1, maxReplicas: 3, env: [{name: A, value: own}], labels: {b: own}, tolerations: [{key: own}], rayStartParams: {a: own}}
`).Cluster.rayClusterSpec()
	require.NoError(t, err)
	assertYAML(t, `
groupName: gpu
replicas: 1
minReplicas: 1
maxReplicas: 3
rayStartParams: {a: own}
scaleStrategy: {}
template:
  metadata: {labels: {a: all, b: own}}
  spec:
    serviceAccountName: all
    tolerations: [{key: all}, {key: own}]
    containers: [{name: ray-worker, image: "corp/ray-base:7", resources: {}, env: [{name: A, value: own}, {name: B, value: all}]}]
`, spec.WorkerGroupSpecs[0])
	assert.Equal(t, "all", spec.HeadGroupSpec.Template.Spec.Containers[0].Env[0].Value)
}

// This API server has no Kueue.
func TestQueueWithoutKueueIsAClearError(t *testing.T) {
	w := newWorld(t)
	step := w.step("a", anyJob+"queue: {name: research}")
	w.expect(step, Failed, "queue.name: needs Kueue")
	assert.Nil(t, w.record(step))
}

func TestWaitingForATurnCountsAgainstQueueTimeoutOnly(t *testing.T) {
	w := newWorld(t)
	const limited = anyJob + "sharing: {maxJobs: 1}\n"
	first := w.running("first", limited)
	w.clock.Step(time.Second)
	patient, impatient := w.step("patient", limited), w.step("impatient", limited+"queueTimeout: 1h")
	w.expect(patient, Pending, "sharing.maxJobs")
	w.expect(impatient, Pending, "sharing.maxJobs")

	w.clock.Step(time.Hour)
	w.restart()
	w.expect(patient, Pending, "a job slot")
	w.expect(impatient, Error, "queueTimeout (1h)")

	w.ray.Exit(jobID(first), 0)
	w.expect(first, Succeeded, "")
	w.expect(patient, Pending, "waiting for Ray to start")
	w.clock.Step(14 * time.Minute)
	w.expect(patient, Pending, "waiting for Ray to start")
	w.clock.Step(time.Minute)
	w.awaitKill(patient)
	w.expect(patient, Error, "startTimeout")
}

func TestStepThatGetsItsTurnOnAHungClusterTimesOut(t *testing.T) {
	w := newWorld(t)
	const limited = anyJob + "sharing: {maxJobs: 1}"
	first, second := w.running("first", limited), w.step("second", limited)
	w.expect(second, Pending, "a job slot")
	w.ray.Exit(jobID(first), 0)
	w.expect(first, Succeeded, "")
	w.ray.Refuse("/", http.StatusBadGateway)
	w.expect(second, Pending, "does not answer")
	w.clock.Step(15 * time.Minute)
	w.expect(second, Error, "startTimeout")
	assert.Equal(t, sharing.RetiredBroken, sharing.Retired(w.cluster()))
}

func TestMissingOutputIsAFailureThatKeepsTheCluster(t *testing.T) {
	w := newWorld(t)
	step := w.step("a", anyJob+"sharing: {keep: onFailure}")
	step.RequiredOutputs = []string{OutputExitCode, "loss", "accuracy"}
	w.handOver(step)
	w.ray.WriteFile(outputsFile(jobID(step)), `{"loss": null}`)
	w.ray.Exit(jobID(step), 0)
	assert.Contains(t, w.expect(step, Failed, `declared outputs ["accuracy"]`).Message, "is kept until")
}

func TestKeep(t *testing.T) {
	fail := func(w *world, step *Step) { w.ray.Exit(jobID(*step), 1) }
	succeed := func(w *world, step *Step) { w.ray.Exit(jobID(*step), 0) }
	cancel := func(_ *world, step *Step) { step.Cancel = "stopped" }
	for name, tc := range map[string]struct {
		policy string
		end    func(*world, *Step)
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
			assert.Equal(t, tc.kept, w.sweep().Action == ActionKeep)
		})
	}
	t.Run("the sweep keeps for a driver that is away", func(t *testing.T) {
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
	w.expect(step, Succeeded, "held until the run ends")
	w.engine.end(step)
	w.clock.Step(time.Hour)
	assert.True(t, w.tend())
	assert.Equal(t, ActionKeep, w.sweep().Action)

	step.Holder.Step = ""
	w.finishRun(step)
	assert.False(t, w.tend())
	assert.Equal(t, ActionDelete, w.sweep().Action)
}

func TestJobOnAnExistingClusterIsFoundThroughItsRecord(t *testing.T) {
	w := newWorld(t)
	w.expect(w.step("early", anyJob+"cluster: {existing: standing}"), Failed, "has no RayCluster standing")
	spec, err := effective(t, platform(t), anyJob+"cluster: {auth: none}").Cluster.rayClusterSpec()
	require.NoError(t, err)
	cluster := &rayv1.RayCluster{ObjectMeta: w.meta("standing"), Spec: spec}
	require.NoError(t, testenv.API.Create(t.Context(), cluster))
	testenv.MakeReady(t, cluster)

	step := w.running("a", anyJob+"cluster: {existing: standing}")
	// The garbage collector goes for the record as soon as the run is deleted.
	require.NoError(t, testenv.API.Delete(t.Context(), w.record(step).stored))
	w.engine.end(step)
	w.sweep()
	w.sweep()
	assert.Equal(t, rayjobs.Stopped, w.ray.Status(jobID(step)))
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
	w.expect(step, Error, "was suspended")
	assert.Equal(t, ActionDelete, w.sweep().Action)
}

func TestTerminalRunCountsAsGoneTenMinutesAfterItsLastHeartbeat(t *testing.T) {
	w := newWorld(t)
	var step Step
	w.run, step.Holder = TerminalRun(w.run.Namespace)
	w.restart()
	step.Source, step.RunLabels = Source{Text: []byte(anyJob)}, map[string]string{sharing.PoolLabel: "test"}
	w.ray.Run(jobID(w.handOver(step)), "")
	w.clock.Step(time.Hour)
	w.expect(step, Running, "")

	w.clock.Step(terminalPatience - time.Second)
	w.sweep()
	assert.Equal(t, rayjobs.Running, w.ray.Status(jobID(step)))
	w.clock.Step(time.Second)
	for range 3 {
		w.sweep()
	}
	assert.Equal(t, rayjobs.Stopped, w.ray.Status(jobID(step)))
	assert.False(t, w.holds(step))
	assert.Nil(t, w.record(step))
}
