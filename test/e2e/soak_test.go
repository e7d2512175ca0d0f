//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

var soakDuration = flag.Duration("soak.duration", 30*time.Minute, "the least time for which TestSoakMixedRunsUnderRandomFaults starts runs")

const (
	soakPool  = "soak"
	soakUsers = 4
	// The least numbers of steps and faults in half an hour.
	soakSteps, soakFaults = 200, 30
	faultInterval         = 35 * time.Second
)

// soak is a long mix of runs, cancellations and faults.
type soak struct {
	*scenario
	ledger *ledger
	audit  *audit

	mu sync.Mutex
	// going are the runs that faults may hit, and harmed those that need not succeed.
	going, harmed map[client.Object]bool
	tally         map[string]int
	steps, faults int
}

func TestSoakMixedRunsUnderRandomFaults(t *testing.T) {
	s := alone(t)
	k := &soak{scenario: s, ledger: s.ledger(), going: map[client.Object]bool{}, harmed: map[client.Object]bool{}, tally: map[string]int{}}
	// The profile is what headOnly makes of the default one.
	restore := s.reconfigure(`{standby: [{profile: soak}], profiles: {soak: {cluster: {image: $IMAGE, head: {
  resources: {requests: {cpu: 50m, memory: 512Mi}, limits: {memory: 4Gi}}, rayStartParams: {object-store-memory: "100000000", num-cpus: "2"}}}}}}`)
	k.audit = startAudit(s)
	began, share := time.Now(), soakDuration.Minutes()/30
	goOn := func() bool {
		k.mu.Lock()
		defer k.mu.Unlock()
		tooFew := float64(k.steps) < soakSteps*share || float64(k.faults) < soakFaults*share
		return time.Since(began) < *soakDuration || tooFew && time.Since(began) < 2**soakDuration
	}
	var workers sync.WaitGroup
	for range soakUsers {
		workers.Go(func() {
			for goOn() {
				t.Run("run", func(t *testing.T) { k.oneRun(alone(t)) })
			}
		})
	}
	workers.Go(func() {
		for time.Sleep(faultInterval); goOn(); time.Sleep(faultInterval) {
			k.oneFault()
		}
	})
	workers.Wait()
	restore()
	s.awaitNoStandby()

	t.Logf("%d steps and %d faults in %s", k.steps, k.faults, time.Since(began).Round(time.Second))
	for _, what := range slices.Sorted(maps.Keys(k.tally)) {
		t.Logf("%5d %s", k.tally[what], what)
	}
	assert.GreaterOrEqual(t, float64(k.steps), soakSteps*share)
	assert.GreaterOrEqual(t, float64(k.faults), soakFaults*share)
	k.audit.finish(k.ledger)
}

func (k *soak) locked(do func()) {
	k.mu.Lock()
	defer k.mu.Unlock()
	do()
}

func oneOf[T any](items ...T) T { return items[rand.N(len(items))] } //nolint:gosec // any mix will do

// soakClusters are one that stays, and one that goes whenever it is unused, so that deletion races with new steps.
// The first grows, drops its workers, and has some runs' leftovers removed. The second is claimed from a standby.
var soakClusters = [2][]string{
	{"sharing: {idleTimeout: 45s, workersIdleTimeout: 5s, maxJobs: 4, maxClusters: 2, priority: $PRIORITY, leftovers: $LEFTOVERS}"},
	{"sharing: {idleTimeout: 3s}", headOnly},
}

func (k *soak) oneRun(s *scenario) {
	cancel := oneOf("", "", "", "", "", "", "stop", "delete")
	code, seconds := oneOf(0, 0, 0, 3), oneOf(0, 3, 10, 20)
	if cancel != "" {
		seconds = 3600
	}
	entrypoint := fmt.Sprintf("%s && sleep %d && %s && exit %d", k.ledger.write("ran"), seconds,
		k.ledger.write(fmt.Sprint("exit-", code)), code)
	cluster := slices.Clone(soakClusters[oneOf(0, 0, 0, 0, 0, 0, 0, 0, 0, 1)])
	cluster[0] = strings.NewReplacer("$PRIORITY", oneOf("0", "0", "1"), "$LEFTOVERS",
		oneOf("keep", "keep", "keep", "remove")).Replace(cluster[0])
	var run client.Object
	switch kind := oneOf("pod", "inline", "inline", "Tekton, StepAction", "Tekton, StepAction", "Tekton, sidecar"); kind {
	case "pod", "inline":
		run = s.submit(soakPool,
			fanOut(3, fmt.Sprintf("entrypoint: %q, %s, submitter: {mode: %s}", entrypoint, strings.Join(cluster, ", "), kind)))
	default:
		run = everyFrontEnd[kind](s, soakPool, append([]string{"entrypoint: " + entrypoint}, cluster...)...)
	}
	// Waiting for a run writes to its object, and faults read it meanwhile.
	target := run.DeepCopyObject().(client.Object)
	k.locked(func() { k.going[target], k.harmed[target] = true, cancel != "" })
	defer k.locked(func() { delete(k.going, target) })

	var succeeded bool
	if cancel != "" {
		time.Sleep(oneOf[time.Duration](2, 5, 8, 12, 25) * time.Second)
		k.cancel(s, run, cancel)
	}
	if cancel != "delete" {
		succeeded = s.awaitOutcome(run)
	}
	k.judge(s, run, target, succeeded)
}

func (k *soak) cancel(s *scenario, run client.Object, how string) {
	k.locked(func() { k.tally["cancellation: "+how]++ })
	switch _, isWorkflow := run.(*wfv1.Workflow); {
	case how == "delete":
		require.NoError(s, api.Delete(s.Context(), run))
	case isWorkflow:
		s.run("kubectl", "patch", "workflow", run.GetName(), "--type=merge", "--patch",
			`{"spec": {"shutdown": "`+oneOf("Stop", "Terminate")+`"}}`)
	default:
		// Tekton refuses this if a fault has ended the run first.
		_ = s.command("kubectl", "patch", "taskrun", run.GetName(), "--type=merge", "--patch", `{"spec": {"status": "TaskRunCancelled"}}`).Run()
	}
}

// judge wants each verdict to have a true cause, and the engine to agree.
func (k *soak) judge(s *scenario, run, target client.Object, succeeded bool) {
	var records []record
	s.eventually("all records have a verdict", func(c *assert.CollectT) {
		records = s.records(run)
		assert.False(c, slices.ContainsFunc(records, func(r record) bool { return r.Verdict == nil }))
	})
	var harmed bool
	k.locked(func() { harmed = k.harmed[target] })
	allSucceeded := len(records) > 0
	for _, r := range records {
		verdict, cause := r.Verdict, "cancelled, or its task was killed"
		switch {
		case verdict.Phase == "Succeeded":
			cause = "exit 0"
			assert.Equal(s, 1, k.ledger.count("exit-0", r.Job), verdict.Message)
		case verdict.Phase == "Failed" && strings.Contains(verdict.Message, "exit code 3"):
			cause = "exit 3"
			assert.Equal(s, 1, k.ledger.count("exit-3", r.Job), verdict.Message)
		case diedWithAWorker(r) && k.audit.killedUnder(r, "worker", time.Minute):
			cause = "a worker was killed before it began"
			assert.Zero(s, k.ledger.count("ran", r.Job), verdict.Message)
		case verdict.Phase == "Error":
			cause = "the head was killed"
			assert.True(s, k.audit.killedUnder(r, "head", 5*time.Second), verdict.Message)
			assert.Contains(s, verdict.Message, "the job was lost: the head")
		default:
			assert.True(s, harmed, verdict.Message)
		}
		allSucceeded = allSucceeded && verdict.Phase == "Succeeded"
		k.audit.noteVerdict(r)
		k.locked(func() {
			k.steps++
			k.tally[fmt.Sprintf("step: %s (%s)", verdict.Phase, cause)]++
		})
	}
	if succeeded || !harmed {
		assert.Equal(s, allSucceeded, succeeded, "the engine disagrees with the records: %+v", records)
	}
}

// soakFaultKinds leave the controller alive, so that its memory can be compared from start to end.
// Each reports whether it found something to harm.
var soakFaultKinds = map[string]func(k *soak, run client.Object, cluster sharing.ClusterRef) bool{
	"a driver is killed": func(k *soak, run client.Object, _ sharing.ClusterRef) bool {
		pids := k.processes(driverOf(run))
		k.harmTask(run)
		signalAll(pids, syscall.SIGKILL)
		return len(pids) > 0
	},
	"an agent's or a task's pod is lost": func(k *soak, run client.Object, _ sharing.ClusterRef) bool {
		k.harmTask(run)
		return k.destroy(podOf(run))
	},
	"a driver is frozen past its lock's life": func(k *soak, run client.Object, _ sharing.ClusterRef) bool {
		pids := k.processes(driverOf(run))
		if len(pids) > 0 {
			k.harmTask(run)
			freeze(pids, labLockLifetime+10*time.Second)
		}
		return len(pids) > 0
	},
	"a submitter is lost": func(k *soak, run client.Object, _ sharing.ClusterRef) bool {
		return len(k.processes(submitterOf(run))) > 0 && k.destroy(submitterOf(run))
	},
	"a worker is lost": func(k *soak, _ client.Object, cluster sharing.ClusterRef) bool {
		k.audit.noteKill(cluster, "worker")
		return k.destroy(workerOf(cluster))
	},
	"KubeRay is lost": func(k *soak, _ client.Object, _ sharing.ClusterRef) bool { return k.destroy(kubeRay) },
	"a head is lost": func(k *soak, _ client.Object, cluster sharing.ClusterRef) bool {
		k.audit.noteKill(cluster, "head")
		return k.destroy(headOf(cluster))
	},
	"a dashboard hangs or is cut off": func(k *soak, _ client.Object, cluster sharing.ClusterRef) bool {
		pids := k.processes(headOf(cluster))
		if len(pids) > 0 {
			defer k.breakDashboard(slices.Min(pids), oneOf(hangs, isCutOff))()
			time.Sleep(20 * time.Second)
		}
		return len(pids) > 0
	},
	"the API server is frozen": func(k *soak, _ client.Object, _ sharing.ClusterRef) bool {
		freeze(k.apiServer(), 4*time.Second)
		return true
	},
	"the controller is frozen": func(k *soak, _ client.Object, _ sharing.ClusterRef) bool {
		freeze(k.processes(ourController), 8*time.Second)
		return true
	},
}

// harmTask excuses a Tekton run from succeeding. A workflow has to get over the same faults.
func (k *soak) harmTask(run client.Object) {
	if _, isWorkflow := run.(*wfv1.Workflow); !isWorkflow {
		k.locked(func() { k.harmed[run] = true })
	}
}

// oneFault takes the kinds in turn, so that all happen, and draws the victim.
func (k *soak) oneFault() {
	kinds := slices.Sorted(maps.Keys(soakFaultKinds))
	kind := kinds[k.faults*3%len(kinds)]
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(tick) {
		var runs []client.Object
		if k.locked(func() { runs = slices.Collect(maps.Keys(k.going)) }); len(runs) == 0 {
			continue
		}
		run := oneOf(runs...)
		records := slices.DeleteFunc(k.records(run), func(r record) bool { return r.Verdict != nil || r.Cluster.Name == "" })
		if len(records) > 0 && soakFaultKinds[kind](k, run, records[0].Cluster) {
			k.Logf("%s: %s (%s)", time.Now().Format(time.TimeOnly), kind, run.GetName())
			k.locked(func() {
				k.faults++
				k.tally["fault: "+kind]++
			})
			return
		}
	}
}
