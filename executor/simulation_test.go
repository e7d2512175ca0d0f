package executor

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"pgregory.net/rapid"

	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/testenv/memkube"
)

// TestSimulation runs the real executor, janitor and sharing code through random histories of faults.
// -rapid.checks sets how many, and a failure prints the -rapid.seed that replays it.
//
// The parts: sim_process_test.go has rayshare's processes and what befalls their calls,
// sim_engine_test.go the workflow engine, sim_cluster_test.go Kubernetes, KubeRay, Ray and people,
// sim_files_test.go the way of artifacts, sim_standby_test.go the standbys, sim_leftovers_test.go what runs leave,
// sim_loan_test.go the commands that borrow a cluster, and sim_promises_test.go the checks.
func TestSimulation(t *testing.T) {
	// No other test runs meanwhile: this one is not parallel.
	pause := kube.ConflictBackoff.Duration
	kube.ConflictBackoff.Duration = 0
	defer func() { kube.ConflictBackoff.Duration = pause }()
	defer debug.SetGCPercent(debug.SetGCPercent(1000))

	seen := map[string]int{}
	rapid.Check(t, func(r *rapid.T) {
		s := newSim(t.Context(), r, seen)
		for range s.between(20, 120, "actions") {
			s.act()
		}
		s.comeBack()
		s.followRun()
		s.windDown()
	})
	for _, what := range slices.Sorted(maps.Keys(seen)) {
		t.Logf("%9d %s", seen[what], what)
	}
	// Histories in which nothing gets far would pass every check. A replay is a single history.
	if flag.Lookup("rapid.seed").Value.String() == "0" && !t.Failed() {
		assert.Subset(t, slices.Collect(maps.Keys(seen)),
			[]string{"verdict: Succeeded", "verdict: Failed", "verdict: Error", "job stopped", "cluster swept", "a quota refuses workers",
				"a step stores its files", "artifacts are stored", "a standby is claimed", "a leftover is removed", "a step waits for memory",
				"a command exits"})
	}
}

// sim is one history.
type sim struct {
	*rapid.T
	ctx   context.Context
	clock *clocktesting.FakeClock
	api   *memkube.Server
	// seen counts, over all histories, what has happened.
	seen map[string]int

	runs       []*simRun
	steps      []*simStep
	clusters   []*simCluster
	controller *process
	// inFlight are requests whose senders have given up on them, and which may yet arrive.
	inFlight []func()
	// acting is the process whose call is being served, if any, and depth how many actions are under way.
	acting *process
	depth  int
	calm   bool
	// hasStandbys is set in the histories whose platform asks for some.
	hasStandbys bool
	// broken is the first promise that was broken. Failing at once would unwind through the code under test.
	broken string
}

func newSim(ctx context.Context, t *rapid.T, seen map[string]int) *sim {
	s := &sim{T: t, ctx: ctx, seen: seen, clock: clocktesting.NewFakeClock(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC))}
	s.api = &memkube.Server{Snapshot: memkube.Snapshot{}, Clock: s.clock, Written: s.written}
	for _, namespace := range simNamespaces {
		s.must(s.api.Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: spec.TokenSecret},
			Data: map[string][]byte{raycluster.TokenKey: {'t'}}}))
	}
	s.controller = s.newController()
	if s.hasStandbys = s.rarely(3, "standbys"); s.hasStandbys {
		s.beginRun()
		s.configureStandbys()
		s.keepStandbys()
	}
	s.beginStep()
	return s
}

type simAction struct {
	weight int
	do     func(*sim)
}

// simActions are weighted so that most steps get to run a job between faults.
func simActions() []simAction {
	return []simAction{
		{60, (*sim).advanceStep}, {26, (*sim).runKubernetes}, {14, (*sim).runJob}, {12, (*sim).runSubmitter}, {9, (*sim).beginStep},
		{8, (*sim).sweep}, {8, (*sim).reconcileCluster}, {8, (*sim).reconcileAnyRun}, {10, (*sim).passTime}, {5, (*sim).deliverLate},
		{3, (*sim).cancelStep}, {2, (*sim).retryStep}, {3, (*sim).endRun}, {2, (*sim).killProcess}, {1, (*sim).startSecondDriver},
		{3, (*sim).restartHead}, {3, (*sim).toggleOutage}, {3, (*sim).meddle}, {2, (*sim).killMover},
		{5, (*sim).keepStandbys}, {1, (*sim).configureStandbys},
	}
}

func (s *sim) act() {
	s.depth++
	actions, total := simActions(), 0
	for _, action := range actions {
		total += action.weight
	}
	n := s.below(total, "action")
	for _, action := range actions {
		if n -= action.weight; n < 0 {
			action.do(s)
			break
		}
	}
	s.depth--
	s.checkState()
}

var anyNumber = rapid.Uint64()

// below draws evenly, which rapid's ranges do not: they favour their ends. Zero still gives zero, so
// that a history shrinks towards the first choices.
func (s *sim) below(n int, label string) int {
	var mixed uint64
	for range 2 {
		mixed = (mixed ^ anyNumber.Draw(s.T, label)) * 0x9e3779b97f4a7c15
		mixed ^= mixed >> 29
	}
	return int(mixed >> 33 % uint64(n)) //nolint:gosec // n is small and positive
}

func (s *sim) between(least, most int, label string) int { return least + s.below(most-least+1, label) }

// rarely is true once in n times.
func (s *sim) rarely(n int, label string) bool { return !s.calm && s.below(n, label) == n-1 }

// pick returns one of the items that suit, or the zero value.
func pick[T any](s *sim, items []T, suits func(T) bool) (picked T) {
	if suits != nil {
		items = slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !suits(item) })
	}
	if len(items) > 0 {
		picked = items[s.below(len(items), "which")]
	}
	return picked
}

// note tells the history, for whoever reads a failure.
func (s *sim) note(what string, details ...any) {
	s.seen[what]++
	s.Log(append([]any{"==", s.depth, what}, details...)...)
}

func (s *sim) must(err error) {
	if err != nil {
		s.fail("the simulation itself failed: %v", err)
	}
}

func (s *sim) fail(format string, args ...any) {
	if s.broken == "" {
		s.broken = fmt.Sprintf(format, args...)
		s.Log("== BROKEN:", s.broken)
	}
}

func (s *sim) passTime() {
	passed := pick(s, []time.Duration{time.Second, 30 * time.Second, 70 * time.Second, 3 * time.Minute, 3 * time.Minute, 11 * time.Minute},
		nil)
	s.note("time passes", passed)
	s.clock.Step(passed)
}

// comeBack has a step follow one that lets its cluster drop its workers. By chance alone, few would.
func (s *sim) comeBack() {
	earlier := pick(s, s.steps, func(step *simStep) bool {
		return !step.run.ended && strings.Contains(strings.ToLower(step.sharing), "workers")
	})
	if earlier == nil {
		return
	}
	for rounds := 0; rounds < 12 && s.wantedStep() != ""; rounds++ {
		s.helpStepsOn()
		s.checkState()
	}
	s.clock.Step(3 * time.Minute)
	s.sweep()
	s.addStep(earlier.run, earlier.simPolicy)
	for range s.between(10, 40, "actions") {
		s.act()
	}
}

// windDown ends the faults, and then the runs. No step may hang, and nothing may be left.
func (s *sim) windDown() {
	s.calm = true
	for len(s.inFlight) > 0 {
		s.deliverLate()
	}
	for _, cluster := range s.clusters {
		cluster.outage = noOutage
	}
	for _, p := range s.processes() {
		p.cutOff = false
	}
	if s.below(2, "let the steps finish") == 0 {
		s.until("a step hangs", s.wantedStep, s.helpStepsOn)
	}
	for _, run := range s.runs {
		run.drivers = nil
		s.finishRun(run)
	}
	s.removeGarbageLocks()
	s.writeStandbyConfig(0, "ray:2.54.0")
	s.until("something outlives its run", func() string { return s.leftover(false) }, s.cleanUpOnce)
	for _, run := range s.runs {
		s.deleteRun(run)
	}
	s.until("something outlives its run's deletion", func() string { return s.leftover(true) }, s.cleanUpOnce)
}

func (s *sim) wantedStep() string {
	if i := slices.IndexFunc(s.steps, (*simStep).wanted); i >= 0 {
		return s.steps[i].Name
	}
	return ""
}

// until repeats round for as long as remaining names something.
func (s *sim) until(failure string, remaining func() string, round func()) {
	for rounds := 0; remaining() != ""; rounds++ {
		if rounds == simRounds {
			s.fail("%s: %s", failure, remaining())
		}
		round()
		s.checkState()
	}
}

func (s *sim) helpStepsOn() {
	s.clock.Step(30 * time.Second)
	s.runKubernetes()
	for _, cluster := range s.clusters {
		cluster.ray.RunKills()
	}
	for _, step := range s.steps {
		if step.driven() {
			s.advance(step)
			s.moveSubmitter(step)
			s.moveJob(step)
		}
	}
	if slices.ContainsFunc(s.steps, func(step *simStep) bool { return !step.wanted() && s.holdsLock(step) }) {
		s.sweep()
	}
}

func (s *sim) cleanUpOnce() {
	for _, run := range s.runs {
		s.reconcileRun(run)
	}
	s.sweep()
	s.keepStandbys()
	for _, step := range s.steps {
		s.moveSubmitter(step)
	}
	for _, cluster := range s.clusters {
		cluster.ray.RunKills()
	}
	s.runKubernetes()
	s.clock.Step(time.Minute)
}
