package executor

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/sharing"
)

const (
	maxSimRuns, maxSimSteps = 3, 6
	// simRounds of a minute are less than the idleTimeout of a run's own cluster, and more than any other.
	simRounds          = 40
	finishedAnnotation = "finished"
)

var simNamespaces = []string{"red", "blue"}

// simEngine keeps a run's state in its annotations: one for each step that is alive.
type simEngine struct{}

func (simEngine) Name() string { return "sim" }

func (simEngine) Alive(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (bool, error) {
	run := &metav1.PartialObjectMetadata{}
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: holder.Name}, run); err != nil {
		return false, client.IgnoreNotFound(err)
	}
	return run.DeletionTimestamp == nil && run.Annotations[finishedAnnotation] == "" &&
		(holder.Step == "" || run.Annotations[holder.Step] != ""), nil
}

func (simEngine) Kinds() []engine.RunKind {
	return []engine.RunKind{{Run: &metav1.PartialObjectMetadata{}, Finished: func(run client.Object) time.Time {
		at, _ := time.Parse(time.RFC3339, run.GetAnnotations()[finishedAnnotation])
		return at
	}}}
}

type simRun struct {
	engine.Run
	pool           string
	ended, deleted bool
	// endedBefore are the runs that had ended when this one began.
	endedBefore []*simRun
	// drivers has a second process while a pod that was deleted by force lives on.
	drivers []*process
}

func (r *simRun) stub() *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: r.Name}}
}

// simPolicy is what a step asks for.
type simPolicy struct {
	image, sharing string
	pod, early     bool
	// files is set if it has artifacts, which take a pod.
	files bool
	// lends is set if it holds its cluster for a command, whose job then stands for its own.
	lends bool
}

const (
	onExisting = "existing"
	prewarming = "prewarm"
)

var simSharing = []string{
	"{idleTimeout: 0s}", "{idleTimeout: 0s}", "{idleTimeout: 2m}", "{idleTimeout: 2m}", "{idleTimeout: 0s, maxJobs: 1}",
	"{idleTimeout: 0s, maxJobs: 1}",
	"{scope: run, idleTimeout: 10h}", "{scope: step}", "{idleTimeout: 0s, keep: onFailure, keepFor: 4m}", "{maxAge: 4m, idleTimeout: 2m}",
	onExisting, prewarming,
	"{idleTimeout: 0s, maxJobs: 1, maxClusters: 2}", "{idleTimeout: 2m, maxJobs: 1, maxClusters: 2}",
	"{idleTimeout: 2m, maxJobs: 1, maxClusters: 2, priority: 1}",
	"{idleTimeout: 12m, workersIdleTimeout: 1s}", "{idleTimeout: 12m, workersIdleTimeout: 1s}",
	"{idleTimeout: 0s, keep: always, keepFor: 12m, keepWorkers: false}",
	"{idleTimeout: 2m, needs: {cpu: 1}}", "{idleTimeout: 2m, needs: {cpu: 2}}", "{idleTimeout: 2m, needs: {cpu: 3}, priority: 1}",
	"{idleTimeout: 0s, needs: {cpu: 2}, maxClusters: 2}",
	"{idleTimeout: 12m}", "{idleTimeout: 12m}", "{idleTimeout: 12m, leftovers: keep}",
}

func (p simPolicy) text() string {
	mode := spec.SubmitInline
	if p.pod {
		mode = spec.SubmitFromPod
	}
	switch {
	case p.lends:
		return fmt.Sprintf("{cluster: {image: %q, workers: [{rayStartParams: {num-cpus: 3}}]}, sharing: %s}", p.image, p.sharing)
	case p.sharing == onExisting:
		return fmt.Sprintf("{entrypoint: work, jobTimeout: 20m, submitter: {mode: %s}, cluster: {existing: %s}}", mode, handMadeName)
	case p.sharing == prewarming:
		return fmt.Sprintf("{prewarm: true, cluster: {image: %q, workers: [{rayStartParams: {num-cpus: 3}}]}, sharing: {idleTimeout: 0s}}",
			p.image)
	}
	return fmt.Sprintf("{entrypoint: work, jobTimeout: 20m, submitter: {mode: %s, waitForWorkers: %t}, cluster: {image: %q, workers: "+
		"[{rayStartParams: {num-cpus: 3}}]}, sharing: %s}", mode, !p.early, p.image, p.sharing)
}

// simStep is a step, and the truth about it.
type simStep struct {
	engine.Step
	simPolicy
	run      *simRun
	replaces *simStep
	began    time.Time
	// over is set once the engine has ended the step or heard its verdict.
	over, cancelled bool
	// record is as it was last written, even if it has been deleted since.
	record *record.Record
	// ranOn is the cluster that has taken its job, and exitCode how that ended.
	ranOn                 *simCluster
	runningSince          time.Time
	exitCode              *int
	jobLost, everStopping bool
	// meddled is set if somebody has deleted its record or damaged its lock, and forgotten once both are gone.
	meddled, recordDeleted, forgotten bool
	submitter                         *simSubmitter
	// stored is set once its outputs are in the store, and moverFault once something has kept them or its inputs from their way.
	stored, moverFault bool
	// silentSince is when Ray last began to leave each of its drivers without an answer.
	silentSince    map[*process]time.Time
	longestSilence time.Duration
}

func (step *simStep) wanted() bool { return !step.over && !step.run.ended }

// driven includes a step that is over, until its runner has finished with it.
func (step *simStep) driven() bool {
	return step.wanted() || slices.ContainsFunc(step.run.drivers, func(p *process) bool { return p.adopted[step] })
}

func (step *simStep) heard(p *process, request *http.Request, answered bool) {
	now := p.sim.clock.Now()
	switch since, silent := step.silentSince[p]; {
	// That Ray lacks a job tells nothing until it has also given its session.
	case answered && !strings.HasPrefix(request.URL.Path, "/api/jobs/"), answered && step.ranOn != nil && !step.jobLost:
		delete(step.silentSince, p)
	case answered:
	case silent:
		step.longestSilence = max(step.longestSilence, now.Sub(since))
	default:
		step.silentSince[p] = now
	}
}

func (s *sim) annotate(run *simRun, key, value string) {
	object := run.stub()
	if s.api.Get(s.ctx, client.ObjectKeyFromObject(object), object) == nil {
		metav1.SetMetaDataAnnotation(&object.ObjectMeta, key, value)
		s.must(s.api.Update(s.ctx, object))
	}
}

func (s *sim) beginStep() {
	run := pick(s, s.runs, func(run *simRun) bool { return !run.ended })
	if len(s.runs) < maxSimRuns && (run == nil || s.below(2, "new run") == 1) {
		run = s.beginRun()
	}
	if run == nil || len(s.steps) >= maxSimSteps {
		return
	}
	policy := simPolicy{image: "ray:2.54.0", sharing: pick(s, simSharing, nil)}
	// Most steps ask for the same as another, or they would rarely meet.
	if len(s.steps) > 0 && !s.rarely(4, "own policy") {
		policy = pick(s, s.steps, nil).simPolicy
	}
	if policy.pod, policy.early = s.rarely(3, "pod"), s.rarely(4, "early"); s.rarely(10, "other image") {
		policy.image = "ray:2.55.0"
	}
	policy.files = policy.sharing != prewarming && s.rarely(3, "files")
	policy.pod = policy.pod || policy.files
	if policy.lends = policy.sharing != prewarming && policy.sharing != onExisting && s.rarely(6, "lends"); policy.lends {
		policy.pod, policy.early, policy.files = false, false, false
	}
	s.addStep(run, policy)
}

func (s *sim) beginRun() *simRun {
	run := &simRun{pool: "a",
		Run: engine.Run{APIVersion: "sim/v1", Kind: "Run", Namespace: simNamespaces[0], Name: "run-" + strconv.Itoa(len(s.runs))}}
	if s.rarely(8, "other namespace") {
		run.Namespace = simNamespaces[1]
	}
	if s.rarely(6, "other pool") {
		run.pool = pick(s, []string{"b", ""}, nil)
	}
	run.endedBefore = slices.DeleteFunc(slices.Clone(s.runs), func(other *simRun) bool { return !other.ended })
	object := run.stub()
	s.must(s.api.Create(s.ctx, object))
	run.UID, s.runs = object.UID, append(s.runs, run)
	return run
}

func (s *sim) addStep(run *simRun, policy simPolicy) *simStep {
	name := "step-" + strconv.Itoa(len(s.steps))
	step := &simStep{simPolicy: policy, run: run, began: s.clock.Now(), silentSince: map[*process]time.Time{}, Step: engine.Step{
		Holder: sharing.Holder{Engine: simEngine{}.Name(), Kind: run.Kind, Name: run.Name, UID: run.UID, Attempt: "0", Step: name},
		Name:   name, Source: spec.Source{Text: []byte(policy.text()),
			Lends: policy.lends}, RunLabels: map[string]string{sharing.PoolLabel: run.pool},
	}}
	if policy.files {
		step.Source.Artifacts = someArtifacts()
		step.Source.Artifacts.Inputs = []artifact.Artifact{{Name: "data", Path: "data", Location: []byte("{}")}}
	}
	if policy.sharing == onExisting {
		s.makeClusterByHand(run.Namespace)
	}
	s.note("a step begins", name, jobID(step.Step), run.Namespace, run.Name, run.pool, policy.text())
	s.steps = append(s.steps, step)
	s.annotate(run, name, "alive")
	return step
}

func (s *sim) startDriver(run *simRun) {
	p, options := s.newProcess()
	p.executor = New(run.Run, options)
	run.drivers = append(run.drivers, p)
}

func (s *sim) startSecondDriver() {
	if run := pick(s, s.runs, func(run *simRun) bool { return !run.ended && len(run.drivers) == 1 }); run != nil &&
		!slices.ContainsFunc(s.steps, func(step *simStep) bool {
			return step.run == run && (step.meddled || step.over && step.driven() && step.record == nil)
		}) {
		s.note("a second runner starts", run.Name)
		s.startDriver(run)
	}
}

func (s *sim) advanceStep() {
	if step := pick(s, s.steps, (*simStep).driven); step != nil {
		s.advance(step)
	}
}

func (s *sim) advance(step *simStep) {
	run := step.run
	if run.drivers = slices.DeleteFunc(run.drivers, func(p *process) bool { return p.dead }); len(run.drivers) == 0 && step.wanted() {
		s.startDriver(run)
	}
	p := pick(s, run.drivers, func(p *process) bool { return !p.busy && (step.wanted() || p.adopted[step]) })
	if p == nil {
		return
	}
	// A driver hears late that the engine has ended a step.
	s.endCommand(step)
	seen := step.Step
	if p.adopted[step] = true; step.cancelled || !step.wanted() && !s.rarely(2, "unaware") {
		seen.Cancel = "cancelled"
	}
	s.note("advance", step.Name, seen.Cancel)
	var status engine.Status
	p.advancing = step
	p.work(func() { status = p.executor.Advance(s.ctx, seen) })
	if p.advancing = nil; p.dead {
		return
	}
	s.Log(status.Phase, status.Message)
	s.startCommand(step, status)
	if s.checkStatus(step, status); !status.Phase.Final() {
		return
	}
	delete(p.adopted, step)
	if step.wanted() {
		s.note("verdict: " + string(status.Phase))
		s.endStep(step)
	}
}

func (s *sim) endStep(step *simStep) {
	step.over = true
	s.annotate(step.run, step.Name, "")
}

func (s *sim) cancelStep() {
	if step := pick(s, s.steps, (*simStep).wanted); step != nil {
		s.note("a step is cancelled", step.Name)
		if step.cancelled = true; s.rarely(2, "by the engine alone") {
			s.endStep(step)
		}
	}
}

// retryStep is what engines do when a step's pod fails, or when they time the step out and its runner lives on.
func (s *sim) retryStep() {
	if step := pick(s, s.steps, (*simStep).wanted); step != nil && len(s.steps) < maxSimSteps {
		s.note("a step is retried", step.Name)
		// A second process that has not heard of the step's end could still begin it: see docs/dev/faults.md.
		if s.below(2, "its pod failed") == 0 || len(step.run.drivers) > 1 {
			for _, p := range step.run.drivers {
				p.dead = true
			}
		}
		s.endStep(step)
		s.addStep(step.run, step.simPolicy).replaces = step
	}
}

func (s *sim) endRun() {
	if run := pick(s, s.runs, nil); s.below(2, "delete") == 0 {
		s.finishRun(run)
	} else {
		s.deleteRun(run)
	}
}

func (s *sim) finishRun(run *simRun) {
	if !run.ended {
		s.note("a run finishes", run.Name)
		run.ended = true
		s.annotate(run, finishedAnnotation, s.clock.Now().Format(time.RFC3339))
	}
}

func (s *sim) deleteRun(run *simRun) {
	if !run.deleted {
		s.note("a run is deleted", run.Name)
		run.ended, run.deleted = true, true
		run.killSecondDriver()
		s.must(s.api.Delete(s.ctx, run.stub()))
	}
}

// killSecondDriver is called before records go: without one, neither driver can know what the other has done.
func (r *simRun) killSecondDriver() {
	if len(r.drivers) > 1 {
		for _, p := range r.drivers {
			p.dead = true
		}
	}
}
