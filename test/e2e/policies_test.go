//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

func TestDedicatedStepsGetAClusterEach(t *testing.T) {
	s := parallel(t)
	wf := s.submit(s.pool, `
spec:
  templates:
  - {name: main, steps: [[{name: job, template: job, withItems: [a, a]}], [{name: pause, template: pause}]]}
  - {name: pause, suspend: {}}
  - name: job
    plugin:
      rayshare:
        entrypoint: hostname
        sharing: {scope: step, idleTimeout: 1h}
        `+headOnly)
	s.awaitWorkflow(wf, "is past both steps", func(c *assert.CollectT, current *wfv1.Workflow) {
		assert.True(c, current.Status.AnyActiveSuspendNode() || current.Status.Phase.Completed(), summary(current))
	})
	require.Equal(t, 2, strings.Count(summary(wf), "succeeded on cluster"), summary(wf))
	assert.Len(t, s.clustersUsed(wf), 2)
	// The run goes on, so its end is not what deletes them.
	records := s.records(wf)
	for _, r := range records {
		assert.Contains(t, r.Log, r.Cluster.Name+"-head")
		s.awaitGone(clusterStub(r.Cluster))
	}
	last := slices.MaxFunc(records, func(a, b record) int { return a.Verdict.At.Compare(b.Verdict.At) })
	t.Logf("both clusters were gone %s after the later step", time.Since(last.Verdict.At).Round(time.Second))
	s.resume(wf)
	s.succeeds(wf)
}

func (s *scenario) isLabelledKept(cluster sharing.ClusterRef) bool {
	return slices.ContainsFunc(s.clusters(client.MatchingLabels{sharing.KeepLabel: "true"}),
		func(c rayv1.RayCluster) bool { return c.UID == cluster.UID })
}

func TestKeptClusterShowsTheFailedJobUntilKeepFor(t *testing.T) {
	s := parallel(t)
	wf := argoPod(s, "", strings.Replace(s.example("steps/kept.yaml"), "2h", "1m", 1), headOnly)
	said := s.fails(wf)
	failed := s.records(wf)[0]
	assert.Contains(t, said, "RuntimeError: look at me on the dashboard (rayshare_step.py, line 1)")
	assert.Contains(t, failed.Log, `raise RuntimeError("look at me on the dashboard")`, "the traceback shows the step's line")
	assert.Contains(t, said, fmt.Sprintf("Cluster %s is kept until %s", failed.Cluster.Name, failed.Verdict.KeptUntil.Format(time.RFC3339)))
	assert.Contains(t, said, "port-forward service/"+failed.Cluster.Name+"-head-svc 8265")

	require.NoError(t, api.Delete(t.Context(), wf))
	s.awaitGone(wf)
	assert.Equal(t, ray.Failed, s.job(failed).Status)
	assert.True(t, s.isLabelledKept(failed.Cluster))
	s.awaitGone(clusterStub(failed.Cluster))
	assert.True(t, time.Now().After(failed.Verdict.KeptUntil))
}

func TestSoakKeepEndsByHand(t *testing.T) {
	s := parallel(t)
	keep := []string{headOnly, "sharing: {keep: always, keepFor: forever}"}
	kept := s.succeeds(tektonAction(s, s.pool, append(keep, `entrypoint: "true"`)...)).Cluster
	assert.True(t, s.isLabelledKept(kept))

	user := argoPod(s, s.pool, headOnly, "entrypoint: "+untilOpened)
	assert.Equal(t, kept, s.awaitRunning(user).Cluster)
	assert.False(t, s.isLabelledKept(kept), "the label is off while a step uses the cluster")
	_, refusal := s.finish(s.command("rayshare", "release", kept.Name), 1)
	assert.Contains(t, refusal, "in use by Workflow "+user.GetName())
	s.open(kept)
	s.succeeds(user)

	// kubectl deletes in the background, and the next cluster takes the name while the old head is dying.
	assert.Contains(t, s.run("kubectl", "delete", "raycluster", "-l", sharing.KeepLabel+"=true,"+sharing.PoolLabel+"="+s.pool), kept.Name)
	next := s.succeeds(argoInline(s, s.pool, append(keep, `entrypoint: "true"`)...)).Cluster
	assert.NotEqual(t, kept.UID, next.UID)
	s.run("rayshare", "release", next.Name)
}

func TestExistingClusterIsUsedAndNeverChanged(t *testing.T) {
	s := parallel(t)
	var cluster rayv1.RayCluster
	s.create("{metadata: {name: standing-token}, stringData: {auth_token: $POOL-own-token}}", &corev1.Secret{})
	s.create(strings.ReplaceAll(s.example("platform/standing-cluster.yaml"), "lab.local/ray:2.54.0", "$IMAGE"), &cluster)
	for _, start := range []frontEnd{argoPod, tektonAction} {
		assert.Contains(t, s.succeeds(start(s, "", s.example("steps/existing.yaml"))).Log, "standing-head")

		run := start(s, "", "entrypoint: sleep 600", "cluster: {existing: standing}")
		running := s.awaitRunning(run)
		// In the foreground, the garbage collector goes for the step's record at once.
		deleted := time.Now()
		require.NoError(t, api.Delete(t.Context(), run, client.PropagationPolicy(metav1.DeletePropagationForeground)))
		s.awaitStopped(running, deleted)
	}
	var after rayv1.RayCluster
	require.NoError(t, api.Get(t.Context(), s.key(cluster.Name), &after))
	assert.Equal(t, []any{cluster.Annotations, cluster.Labels, cluster.Generation}, []any{after.Annotations, after.Labels, after.Generation})
	assert.Nil(t, after.DeletionTimestamp)
}

func fanOut(steps int, step string) string {
	return fmt.Sprintf(`
spec:
  templates:
  - {name: main, steps: [[{name: job, template: job, withSequence: {count: "%d"}}]]}
  - {name: job, plugin: {rayshare: {%s}}}`, steps, step)
}

// mostAtOnce counts by Ray's own start and end times.
func mostAtOnce(jobs []ray.Job) int {
	most := 0
	for _, job := range jobs {
		atOnce := 0
		for _, other := range jobs {
			if other.StartTime <= job.StartTime && job.StartTime < other.EndTime {
				atOnce++
			}
		}
		most = max(most, atOnce)
	}
	return most
}

func TestSoakMaxJobsHoldsAcrossRunsAndEnginesInOrderOfArrival(t *testing.T) {
	s := parallel(t)
	const step = "entrypoint: sleep 1, submitter: {mode: inline}, sharing: {maxJobs: 2, idleTimeout: 1h}, " + headOnly
	var runs []client.Object
	for range 3 {
		runs = append(runs, s.submit(s.pool, fanOut(3, step)))
	}
	runs = append(runs, tektonAction(s, s.pool, "{"+step+"}"))
	s.eventually("a step says that it waits for a slot", func(c *assert.CollectT) {
		assert.Contains(c, s.said(runs[0])+s.said(runs[1])+s.said(runs[2]), "which runs 2 at once (sharing.maxJobs)")
	})
	var records []record
	for _, run := range runs {
		s.succeeds(run)
		records = append(records, s.records(run)...)
	}
	used := s.clustersUsed(runs...)
	require.Len(t, used, 1)
	jobs, err := s.listJobs(used[0])
	require.NoError(t, err)
	assert.Len(t, jobs, 10)
	assert.Equal(t, 2, mostAtOnce(jobs))

	// The first two raced for a cluster. Of the rest, none ends before the one that came two places earlier begins.
	slices.SortFunc(records, func(a, b record) int { return cmp.Compare(a.Created.UnixMilli(), b.Created.UnixMilli()) })
	records = slices.DeleteFunc(records, func(r record) bool { return r.Dequeued.IsZero() })
	for i := 2; i < len(records); i++ {
		assert.True(t, records[i-2].HandedOver.Before(records[i].Verdict.At), "step %d was overtaken", i-2)
	}
	s.run("rayshare", "release", used[0].Name)
}

func TestSoakFullPoolGrowsAndLetsTheUrgentStepGoFirst(t *testing.T) {
	s := parallel(t)
	step := func(start frontEnd, entrypoint string, priority int) client.Object {
		return start(s, s.pool, headOnly, "entrypoint: "+entrypoint,
			fmt.Sprintf("sharing: {maxJobs: 1, maxClusters: 2, priority: %d, idleTimeout: 5s}", priority))
	}
	first := step(argoInline, untilOpened, 0)
	home := s.awaitRunning(first).Cluster
	second := step(argoInline, untilOpened, 0)
	extra := s.awaitRunning(second).Cluster
	require.NotEqual(t, home, extra)

	patient := step(argoInline, `"true"`, 0)
	s.awaitSaid(patient, "it is number 1 in the queue")
	urgent := step(tektonAction, `"true"`, 5)
	s.awaitSaid(patient, "it is number 2 in the queue")
	s.open(extra)
	s.succeeds(second)
	ahead, behind := s.succeeds(urgent), s.succeeds(patient)
	assert.Equal(t, []sharing.ClusterRef{extra, extra}, []sharing.ClusterRef{ahead.Cluster, behind.Cluster})
	assert.True(t, ahead.Verdict.At.Before(behind.Locked))

	s.awaitGone(clusterStub(extra))
	s.open(home)
	s.succeeds(first)
}

func TestSoakTwoHundredJobsOnOneSmallHead(t *testing.T) {
	s := alone(t)
	wf := s.submit(s.pool, fanOut(200, `entrypoint: "true", submitter: {mode: inline}, sharing: {maxJobs: 4, idleTimeout: 1h}, `+headOnly))
	s.run("argo", "wait", wf.Name)
	assert.Len(t, s.awaitEnd(wf, wfv1.WorkflowSucceeded), 200)
	used := s.clustersUsed(wf)
	require.Len(t, used, 1)
	jobs := s.jobs(used[0], wf)
	assert.Len(t, jobs, 200, "a head that had restarted would have forgotten some")
	assert.LessOrEqual(t, mostAtOnce(jobs), 4)
	s.run("rayshare", "release", used[0].Name)
}

func TestSoakOldClusterFinishesItsStepAndTakesNoNewOne(t *testing.T) {
	s := parallel(t)
	// By the time that the first job runs, the cluster is older than this.
	policy := []string{headOnly, "sharing: {maxAge: 5s, idleTimeout: 1h}"}
	first := argoInline(s, s.pool, append(policy, "entrypoint: "+untilOpened)...)
	old := s.awaitRunning(first)
	assert.NotEqual(t, old.Cluster, s.succeeds(tektonAction(s, s.pool, append(policy, `entrypoint: "true"`)...)).Cluster)
	assert.Equal(t, ray.Running, s.job(old).Status)
	s.open(old.Cluster)
	s.succeeds(first)
}

func TestPrewarmedClusterStaysUntilItsRunEnds(t *testing.T) {
	s := parallel(t)
	const cluster = "sharing: {idleTimeout: 0s}, " + headOnly
	wf := s.submit(s.pool, `
spec:
  templates:
  - {name: main, steps: [[{name: prewarm, template: prewarm}], [{name: pause, template: pause}]]}
  - {name: prewarm, plugin: {rayshare: {prewarm: true, `+cluster+`}}}
  - {name: pause, suspend: {}}
`)
	s.awaitMessage(wf, "Succeeded cluster")
	warm := s.records(wf)[0].Cluster
	pipeline := s.pipelineRun(s.pool, onePipelineTask("{prewarm: true, "+cluster+"}")+
		"    - name: job\n      runAfter: [train]\n"+indent(6, rayTask(`{entrypoint: "true", `+cluster+"}")))
	s.succeeds(pipeline)
	assert.Equal(t, []sharing.ClusterRef{warm}, s.clustersUsed(pipeline))
	s.eventually("only the workflow's lock holds the cluster, and has expired", func(c *assert.CollectT) {
		current := clusterStub(warm)
		require.NoError(c, api.Get(t.Context(), s.key(warm.Name), current))
		locks, _ := sharing.Locks(current)
		locks = slices.DeleteFunc(locks, func(lock sharing.Lock) bool { return !lock.Held() })
		require.Len(c, locks, 1)
		assert.True(c, locks[0].Expires.Before(time.Now()))
	})
	assert.Regexp(t, warm.Name+" +keep +in use", s.run("rayshare", "sweep"))
	s.resume(wf)
	s.succeeds(wf)
}

func TestAutoscalingGrowsAWorkerForAJob(t *testing.T) {
	s := parallel(t)
	assert.Regexp(t, "ran on .*-cpu-worker-", s.succeeds(tektonAction(s, "", growsAWorker...)).Log)
}

func TestSoakJobGoesAheadOfWorkersThatNeverCome(t *testing.T) {
	s := parallel(t)
	wf := s.submit("", oneStep("entrypoint: sleep 999", "startTimeout: 2m", "submitter: {mode: inline, waitForWorkers: false}",
		"cluster: {workers: [{name: cpu, resources: {requests: {cpu: 9999}}}]}"))
	s.awaitRunning(wf)
	s.awaitMessage(wf, "; still waiting for cluster")
	assert.Regexp(t, "did not start within startTimeout.*Insufficient cpu", s.awaitEnd(wf, wfv1.WorkflowError)[0].Message)
}

func TestStepSaysThatAResourceQuotaHoldsItBack(t *testing.T) {
	s := parallel(t)
	var quota corev1.ResourceQuota
	s.create(`{metadata: {name: $POOL}, spec: {hard: {requests.example.com/scarce: "0"}}}`, &quota)
	s.eventually("the quota counts", func(c *assert.CollectT) {
		assert.NoError(c, api.Get(t.Context(), s.key(quota.Name), &quota))
		assert.NotEmpty(c, quota.Status.Hard)
	})
	wf := argoPod(s, "", "entrypoint: echo", "cluster: {workers: [], head: {resources: {limits: {example.com/scarce: 1}}}}")
	s.awaitSaid(wf, "waiting for the namespace's ResourceQuota")
	assert.Contains(t, s.said(wf), "exceeded quota: "+s.pool)
	s.run("argo", "terminate", wf.GetName())
	s.fails(wf)
}

// This changes the namespace's configuration, so it runs alone.
func TestLimitsAndABrokenConfigReachOnlyNewSteps(t *testing.T) {
	s := alone(t)
	old := argoPod(s, s.pool, "entrypoint: "+untilOpened, "sharing: {idleTimeout: 0s}", headOnly)
	running := s.awaitRunning(old)
	configure := s.configurer()

	configure("limits: {maxWorkers: 2}\n")
	assert.Contains(t, s.fails(tektonAction(s, "", "entrypoint: echo", "cluster: {workers: [{name: cpu, replicas: 3}]}")),
		"limits.maxWorkers is 2")
	configure("limits: {maxWorkerz: 2}\n")
	assert.Contains(t, s.fails(argoPod(s, "", "entrypoint: echo")), `ConfigMap rayshare: limits.maxWorkerz: unknown field`)
	s.open(running.Cluster)
	s.succeeds(old)
	s.awaitGone(clusterStub(running.Cluster))
}
