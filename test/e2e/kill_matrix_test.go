//go:build e2e

package e2e

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

// phase is how far a step has come when something is killed.
type phase string

const (
	starting   phase = "the cluster starts"
	handedOver phase = "the submitter pod starts"
	pending    phase = "the job is pending"
	running    phase = "the job runs"
	ending     phase = "the job has ended unseen"
)

var phases = []phase{starting, handedOver, pending, running, ending}

// stage holds runs in one phase.
type stage struct {
	*scenario
	ledger     *ledger
	cluster    sharing.ClusterRef
	named      map[string]client.Object
	release    func()
	jobsMayDie bool
}

// diedWithAWorker recognises a job that Ray tried to start through a worker whose loss it had not noticed yet.
func diedWithAWorker(r record) bool {
	return r.Verdict.Phase == "Error" && strings.Contains(r.Verdict.Message, "JOB_SUPERVISOR_ACTOR_DIED") &&
		strings.Contains(r.Verdict.Message, "its node has died")
}

// hasSubmitterPod tells from the name of a front end.
func hasSubmitterPod(name string) bool {
	return strings.HasPrefix(name, "Argo, pod") || strings.HasPrefix(name, "Tekton, sidecar")
}

// stage starts a run for each name, which begins with that of a front end, and takes them all to the phase.
func (s *scenario) stage(at phase, pool string, names []string, lines ...string) *stage {
	st := &stage{scenario: s, ledger: s.ledger(), named: map[string]client.Object{}, release: func() {}}
	var selector string
	switch at {
	case starting:
		selector, st.release = s.holdPods()
		lines = []string{"cluster: {workers: [{name: cpu, " + selector + "}]}", "sharing: {idleTimeout: 0s}"}
	case handedOver:
		selector, st.release = s.holdPods()
		lines = append(lines, "submitter: {podTemplate: {spec: {"+selector+"}}}")
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !hasSubmitterPod(name) })
	case pending:
		hog := argoInline(s, pool, append(slices.Clone(lines), "entrypoint: sleep 3600", "driver: {cpus: 2}")...)
		s.awaitRunning(hog)
		lines, st.release = append(lines, "driver: {cpus: 0.1}"), func() { s.run("argo", "delete", hog.GetName()) }
	}
	for _, name := range names {
		frontEnd, _, _ := strings.Cut(name, ": ")
		st.named[name] = everyFrontEnd[frontEnd](s, pool, append(slices.Clone(lines), st.ledger.job("end"))...)
	}
	for name, run := range st.named {
		s.eventually(name+" is where "+string(at), func(c *assert.CollectT) {
			records := s.records(run)
			require.Len(c, records, 1)
			r := records[0]
			st.cluster = r.Cluster
			assert.True(c, map[phase]bool{
				starting: r.Cluster.Name != "" && len(s.pods(workerOf(r.Cluster))) > 0, handedOver: len(s.pods(submitterOf(run))) > 0, pending: r.Seen,
			}[at] || !r.Started.IsZero() && st.ledger.count("ran", r.Job) > 0)
		})
	}
	switch at {
	case ending:
		st.endJobsUnseen()
	case running:
		st.release = func() { st.ledger.open("end") }
	default:
		st.ledger.open("end")
	}
	return st
}

func (st *stage) endJobsUnseen() {
	var frozen []int
	for name, run := range st.named {
		if frozen = append(frozen, st.signal(driverOf(run), syscall.SIGSTOP)...); hasSubmitterPod(name) {
			frozen = append(frozen, st.signal(submitterOf(run), syscall.SIGSTOP)...)
		}
	}
	st.release = func() { signalAll(frozen, syscall.SIGCONT) }
	st.ledger.open("end")
	for _, run := range st.named {
		st.eventually("Ray has the verdict", func(c *assert.CollectT) { assert.Equal(c, ray.Succeeded, st.job(st.records(run)[0]).Status) })
	}
}

// ownKills are the kills that reach one run. Tekton starts no container again, so such a task fails.
var ownKills = map[string]struct {
	kill      func(*scenario, client.Object)
	taskFails bool
}{
	"Argo, pod: the plugin":              {kill: killDriver},
	"Argo, pod: the agent pod":           {kill: destroyPod},
	"Argo, pod: the submitter":           {kill: destroySubmitter},
	"Argo, inline: the plugin":           {kill: killDriver},
	"Argo, inline: the agent pod":        {kill: destroyPod},
	"Tekton, StepAction: the step":       {kill: killDriver, taskFails: true},
	"Tekton, StepAction: the pod":        {kill: destroyPod, taskFails: true},
	"Tekton, StepAction: nothing of its": {kill: func(*scenario, client.Object) {}},
	"Tekton, sidecar: the sidecar":       {kill: killDriver, taskFails: true},
	"Tekton, sidecar: the submitter":     {kill: destroySubmitter},
}

func killDriver(s *scenario, run client.Object)       { s.signal(driverOf(run), syscall.SIGKILL) }
func destroyPod(s *scenario, run client.Object)       { require.True(s, s.destroy(podOf(run))) }
func destroySubmitter(s *scenario, run client.Object) { s.destroy(submitterOf(run)) }

func (st *stage) killOwn() {
	for name, run := range st.named {
		ownKills[name].kill(st.scenario, run)
	}
}

func (st *stage) checkRecovery() {
	st.release()
	for name, run := range st.named {
		succeeded, r := st.ends(run)
		st.Logf("%s: succeeded %t, ran %d; %s: %s", name, succeeded, st.ledger.count("ran", r.Job), r.Verdict.Phase, r.Verdict.Message)
		if st.jobsMayDie && diedWithAWorker(r) {
			assert.False(st, succeeded, name)
			assert.Zero(st, st.ledger.count("ran", r.Job), name)
		} else if succeeded || !ownKills[name].taskFails {
			assert.True(st, succeeded, "%s: %s", name, st.said(run))
			assert.Equal(st, "Succeeded", r.Verdict.Phase, name)
			assert.Equal(st, 1, st.ledger.count("ran", r.Job), name)
		}
		assert.Equal(st, st.cluster, r.Cluster, name)
	}
}

func TestKilledDriversAndSubmittersMidJob(t *testing.T) {
	st := parallel(t).stage(running, commonPool,
		[]string{"Argo, pod: the submitter", "Argo, inline: the plugin", "Tekton, StepAction: the step"})
	st.killOwn()
	st.checkRecovery()
}

// Each run loses a process of its own. Then all lose the controller and KubeRay, and the worker if no job can die of that.
func TestSoakKillsInEveryPhase(t *testing.T) {
	for _, at := range phases {
		t.Run(string(at), func(t *testing.T) {
			s, pool := alone(t), commonPool
			if at == starting {
				pool = s.pool
			}
			st := s.stage(at, pool, slices.Sorted(maps.Keys(ownKills)))
			st.killOwn()
			require.True(t, s.destroy(ourController))
			require.True(t, s.destroy(kubeRay))
			switch at {
			case starting:
				require.True(t, s.destroy(workerOf(st.cluster)))
				s.signal(headOf(st.cluster), syscall.SIGKILL)
			case running, ending:
				st.loseWorker()
			}
			st.checkRecovery()
		})
	}
}

// loseWorker makes the test wait, at its end, until Ray has noticed. The next test's jobs could fail otherwise.
func (st *stage) loseWorker() {
	address := st.pods(workerOf(st.cluster))[0].Status.PodIP
	require.True(st, st.destroy(workerOf(st.cluster)))
	st.Cleanup(func() {
		st.eventually("Ray has noticed the loss", func(c *assert.CollectT) {
			var nodes json.RawMessage
			require.NoError(c, st.askRay(st.cluster, "/api/v0/nodes?filter_keys=state&filter_predicates=%3D&filter_values=DEAD", &nodes))
			assert.Contains(c, string(nodes), `"`+address+`"`)
		})
	})
}

func TestSoakWorkerIsLostBeforeTheJobRuns(t *testing.T) {
	for _, at := range []phase{handedOver, pending} {
		t.Run(string(at), func(t *testing.T) {
			st := alone(t).stage(at, commonPool, slices.Collect(maps.Keys(everyFrontEnd)))
			st.loseWorker()
			st.jobsMayDie = true
			st.checkRecovery()
		})
	}
}

func (st *stage) checkLoss(at phase, cause string) {
	if at != running {
		st.release()
	}
	for name, run := range st.named {
		succeeded, r := st.ends(run)
		st.Logf("%s: %s: %s", name, r.Verdict.Phase, r.Verdict.Message)
		assert.Equal(st, map[phase]int{running: 1, ending: 1}[at], st.ledger.count("ran", r.Job), name)
		// The sweep may have saved the verdict in time.
		if !succeeded || at != ending {
			assert.False(st, succeeded, name)
			assert.Equal(st, "Error", r.Verdict.Phase, name)
			assert.Regexp(st, cause, st.said(run), name)
		}
	}
}

// ownHead is a cluster for a test that harms its head.
var ownHead = []string{headOnly, "sharing: {idleTimeout: 0s}"}

func TestSoakHeadIsLostInEveryPhase(t *testing.T) {
	// A head that is lost while the cluster starts costs no job; TestSoakKillsInEveryPhase has that.
	for _, at := range phases[1:] {
		t.Run(string(at), func(t *testing.T) {
			s := parallel(t)
			st := s.stage(at, s.pool, slices.Collect(maps.Keys(everyFrontEnd)), ownHead...)
			if at == running {
				s.signal(headOf(st.cluster), syscall.SIGKILL)
			} else {
				require.True(t, s.destroy(headOf(st.cluster)))
			}
			st.checkLoss(at, `the job was lost: the head (pod .* was deleted or evicted|of cluster \S+ restarted)`)
		})
	}
}

func TestSoakWorkerIsLostUnderTheDriver(t *testing.T) {
	s := alone(t)
	st := s.stage(running, commonPool, bothEngines, "driver: {cpus: 0.1}")
	st.loseWorker()
	st.checkLoss(running, "JOB_SUPERVISOR_ACTOR_DIED")
}
