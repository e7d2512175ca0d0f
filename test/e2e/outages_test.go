//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

// labLockLifetime is as in the lab's values.yaml.
const labLockLifetime = 30 * time.Second

var bothEngines = []string{"Argo, pod", "Tekton, StepAction"}

// One cluster has the dashboard's faults and then loses its head, since a head is slow to start.
func TestSoakLogSurvivesTheDashboardsOutagesAndAnEvictedHeadIsAnError(t *testing.T) {
	s := parallel(t)
	st := s.stage(running, s.pool, bothEngines, ownHead...)
	l, head := st.ledger, s.processes(headOf(st.cluster))[0]
	entrypoint := fmt.Sprintf("entrypoint: %s; seq 1 100; %s; seq 101 200; %s; seq 201 300; %s; seq 301 400",
		l.write("ran"), l.wait(hangs), l.wait("REJECT"), l.wait("mended"))
	workflow, task := argoPod(s, s.pool, append([]string{entrypoint}, ownHead...)...), tektonAction(s, s.pool,
		append([]string{entrypoint}, ownHead...)...)
	numbers := func(run client.Object) string {
		pod := podOf(run)
		if run == workflow {
			pod = submitterOf(run)
		}
		var printed strings.Builder
		for line := range strings.Lines(s.run("kubectl", "logs", "--tail=-1", "--selector", pod.selector)) {
			if strings.Trim(line, "0123456789\n") == "" {
				printed.WriteString(line)
			}
		}
		return printed.String()
	}
	awaitNumbers := func(last int) {
		var want strings.Builder
		for n := range last {
			fmt.Fprintln(&want, n+1)
		}
		for _, run := range []client.Object{workflow, task} {
			s.eventually("the log has each line once", func(c *assert.CollectT) { assert.Equal(c, want.String(), numbers(run)) })
		}
	}
	s.awaitRunning(workflow)
	s.awaitRunning(task)
	awaitNumbers(100)
	for i, how := range []string{hangs, isCutOff} {
		complaints := strings.Count(s.said(task), "does not answer")
		mend := s.breakDashboard(head, how)
		l.open(strings.Fields(how)[0])
		s.awaitSaid(workflow, "does not answer")
		s.eventually("the task says so", func(c *assert.CollectT) {
			assert.Greater(c, strings.Count(s.said(task), "does not answer"), complaints)
		})
		mend()
		awaitNumbers(200 + 100*i)
		s.awaitSaid(workflow, "is running on cluster")
	}
	l.open("mended")
	assert.Equal(t, 1, l.count("ran", s.succeeds(workflow).Job))
	assert.Equal(t, 1, l.count("ran", s.succeeds(task).Job))
	awaitNumbers(400)

	// A drain that has run out of patience deletes the pod.
	require.Error(t, s.eviction(headOf(st.cluster)).Run())
	s.run("kubectl", "delete", "pod", "--wait=false", "--selector", headOf(st.cluster).selector)
	st.checkLoss(running, "the job was lost: the head pod .* was deleted or evicted")
}

func TestSoakAPIServerIsAwayForLongerThanALockLives(t *testing.T) {
	s := alone(t)
	endsMeanwhile, goesOn := s.stage(running, commonPool, bothEngines), s.stage(running, commonPool, bothEngines)
	time.AfterFunc(labLockLifetime/2, endsMeanwhile.release)
	endsMeanwhile.release = func() {}
	freeze(s.apiServer(), 3*labLockLifetime/2)
	endsMeanwhile.checkRecovery()
	s.program("kubectl", "wait", "deployment", "--all", "--all-namespaces", "--for=condition=Available", "--timeout="+patience.String())
	goesOn.checkRecovery()
}

func (s *scenario) awaitLocks(cluster sharing.ClusterRef, what string,
	check func(c *assert.CollectT, locks []sharing.Lock, unreadable []error)) {
	s.Helper()
	s.eventually(what, func(c *assert.CollectT) {
		current := clusterStub(cluster)
		require.NoError(c, api.Get(s.Context(), s.key(cluster.Name), current))
		locks, unreadable := sharing.Locks(current)
		check(c, locks, unreadable)
	})
}

func TestSoakKueuesWebhookIsDown(t *testing.T) {
	s := alone(t)
	st := s.stage(running, commonPool, bothEngines)
	switchOn := s.switchOff("kueue-system", "kueue-controller-manager")
	// No engine can start a pod now, so the step that comes meanwhile is from a terminal.
	_, said := s.finish(s.terminal(commonPool, "{entrypoint: echo, startTimeout: 5s}"), 125)
	assert.Contains(t, said, "failed calling webhook")
	s.awaitLocks(st.cluster, "the locks have been expired for a sweep", func(c *assert.CollectT, locks []sharing.Lock, _ []error) {
		for _, lock := range locks {
			assert.False(c, lock.Held() && time.Since(lock.Expires) < labLockLifetime/2)
		}
	})
	st.checkRecovery()
	switchOn()
}

func TestSoakControllerIsDownWhileRunsEnd(t *testing.T) {
	s := alone(t)
	finishing, abandoned := s.stage(running, s.pool, bothEngines, ownHead...), s.stage(running, s.pool, bothEngines, ownHead...)
	switchOn := s.switchOff(ourController.namespace, "rayshare-controller")
	finishing.checkRecovery()
	var orphans []record
	for _, run := range abandoned.named {
		orphans = append(orphans, s.records(run)[0])
		s.signal(driverOf(run), syscall.SIGSTOP)
		require.NoError(t, api.Delete(t.Context(), run))
		require.NoError(t, api.Get(t.Context(), s.key(run.GetName()), run))
		assert.Contains(t, run.GetFinalizers(), engine.Finalizer)
	}
	// This one keeps the cluster, so that Ray can be asked afterwards.
	witness := s.stage(running, s.pool, bothEngines[:1], ownHead...)
	for _, r := range orphans {
		assert.Equal(t, ray.Running, s.job(r).Status)
	}
	back := time.Now()
	switchOn()
	for _, r := range orphans {
		s.awaitStopped(r, back)
	}
	witness.checkRecovery()
}

// With the controller down, only the retry itself can stop the job that it replaces.
func TestSoakRetryWaitsForTheJobThatItReplaces(t *testing.T) {
	s := alone(t)
	l := s.ledger()
	step := []string{l.job("end"), "submitter: {mode: inline}"}
	workflow, task := s.submit(commonPool, oneStep(step...)), s.taskRun(commonPool, oneTask(step...)+"  retries: 1\n")
	first := map[client.Object]record{workflow: l.awaitRan(s.awaitRunning(workflow)), task: l.awaitRan(s.awaitRunning(task))}
	s.switchOff(ourController.namespace, "rayshare-controller")

	killDriver(s, task)
	// The kubelet fails a pod that is past its deadline, as it does one that it evicts under pressure.
	agent := s.pods(podOf(workflow))[0].Name
	s.signal(driverOf(workflow), syscall.SIGSTOP)
	s.run("kubectl", "patch", "pod", agent, "--patch", `{"spec": {"activeDeadlineSeconds": 1}}`)
	s.awaitEnd(workflow, wfv1.WorkflowError)
	require.Equal(t, ray.Running, s.job(first[workflow]).Status)
	s.run("kubectl", "delete", "pod", agent, "--ignore-not-found")
	s.run("argo", "retry", workflow.Name)

	for run, earlier := range first {
		var retry record
		s.eventually("the retry runs", func(c *assert.CollectT) {
			retry = s.awaitRunning(run)
			assert.NotEqual(c, earlier.Job, retry.Job)
		})
		old := s.job(earlier)
		assert.Equal(t, ray.Stopped, old.Status)
		assert.LessOrEqual(t, old.EndTime, s.job(retry).StartTime)
	}
	l.open("end")
	s.succeeds(workflow)
	s.succeeds(task)
}

func TestSoakEvictedAgentPodIsFollowedByOneThatReportsTheSameJob(t *testing.T) {
	s := parallel(t)
	st := s.stage(running, commonPool, []string{"Argo, pod", "Argo, inline"})
	for _, run := range st.named {
		s.evict(podOf(run))
	}
	st.checkRecovery()
}

func TestSoakUpgradeLeavesRunningStepsAlone(t *testing.T) {
	s := alone(t)
	st := s.stage(running, commonPool, []string{"Argo, pod", "Argo, inline: the agent pod", "Tekton, StepAction", "Tekton, sidecar"})
	before := s.pods(ourController)[0].Name
	helm := func(args ...string) {
		s.program("helm", append(args, "--namespace", ourController.namespace, "--wait", "--force-conflicts")...)
	}
	helm("upgrade", "rayshare", chartInTheCheckout, "--reuse-values", "--set", "image.tag=current,lockLifetime=40s")
	t.Cleanup(func() { helm("rollback", "rayshare") })
	s.eventually("the controller is replaced", func(c *assert.CollectT) { assert.NotEqual(c, before, s.pods(ourController)[0].Name) })
	// This run's next agent pod has the new plugin.
	destroyPod(s, st.named["Argo, inline: the agent pod"])
	st.checkRecovery()
}
