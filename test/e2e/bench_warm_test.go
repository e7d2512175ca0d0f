//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/testenv/figures"
	"github.com/rayshare/rayshare/sharing"
)

// settling lets Ray end the last job's processes, and Kubernetes its pod, before the next is timed.
const settling = 2 * time.Second

// warm returns the cluster of the scenario's pool, which has run a job and goes when the scenario ends.
func (s *scenario) warm(policy string) sharing.ClusterRef {
	_, said := s.finish(s.terminal(s.pool, "entrypoint: "+benchJob+"\nsharing: {"+policy+"}"), 0)
	name := regexp.MustCompile(`succeeded on cluster (\S+)`).FindStringSubmatch(said)[1]
	s.Cleanup(func() { s.run("rayshare", "release", "--force", name) })
	return sharing.ClusterRef{Namespace: s.namespace, Name: name}
}

// stepper is a workflow that runs one more step each time that it is resumed.
type stepper struct {
	*scenario
	wf *wfv1.Workflow
}

func (s *scenario) stepper(template string) stepper {
	manifest := "spec:\n  templates:\n  - name: main\n    steps:\n"
	for i := range 40 {
		manifest += fmt.Sprintf("    - [{name: job-%d, template: job}]\n    - [{name: pause-%[1]d, template: pause}]\n", i)
	}
	wf := s.submit(s.pool, manifest+"  - {name: pause, suspend: {}}\n  - name: job\n"+indent(4, template))
	s.Cleanup(func() { assert.NoError(s, api.Delete(s.Context(), wf)) })
	s.awaitMessage(wf, "succeeded on cluster")
	return stepper{s, wf}
}

// timeStep measures from the step's entry in the WorkflowTaskSet to its final status there.
func (s stepper) timeStep(into *timings) {
	watching, err := client.NewWithWatch(api.Config, client.Options{Scheme: api.Scheme(), Mapper: api.RESTMapper()})
	require.NoError(s, err)
	events, err := watching.Watch(s.Context(), &wfv1.WorkflowTaskSetList{}, client.InNamespace(s.namespace),
		client.MatchingFields{"metadata.name": s.wf.Name})
	require.NoError(s, err)
	defer events.Stop()
	defer time.AfterFunc(patience, events.Stop).Stop()
	var took time.Duration
	var phase wfv1.NodePhase
	watched := make(chan struct{})
	go func() {
		defer close(watched)
		var seen time.Time
		for event := range events.ResultChan() {
			taskSet := event.Object.(*wfv1.WorkflowTaskSet)
			for id := range taskSet.Spec.Tasks {
				if seen.IsZero() {
					seen = time.Now()
				}
				if phase, took = taskSet.Status.Nodes[id].Phase, time.Since(seen); phase.Completed() {
					return
				}
			}
		}
	}()
	s.resume(s.wf)
	<-watched
	require.Equal(s, wfv1.NodeSucceeded, phase)
	into.add(took, slices.MaxFunc(s.records(s.wf), func(a, b record) int { return a.Created.Compare(b.Created) }))
}

func settled(side func()) func() {
	return func() {
		time.Sleep(settling)
		side()
	}
}

// directly returns a side that sends the job to the Jobs API, with the runtime environment of the moment.
func (s *scenario) directly(into *timings, dashboard ray.Client, runtimeEnv func() json.RawMessage) func() {
	return settled(func() {
		given, began := runtimeEnv(), time.Now()
		require.NoError(s, s.runDirectly(dashboard, given))
		into.add(time.Since(began))
	})
}

func (s *scenario) timeCommand(into *timings, command *exec.Cmd) {
	began := time.Now()
	s.finish(command, 0)
	into.add(time.Since(began))
}

func (s *scenario) plainCluster() ray.Client {
	return ray.Client{URL: s.headURL(sharing.RefTo(s.startStanding()))}
}

func (s *scenario) createSecret() {
	s.create(`{metadata: {name: $POOL}, stringData: {TOKEN: secret}}`, &corev1.Secret{})
}

func BenchmarkWarmStep(b *testing.B) {
	s := benchScenario(b)
	s.warm("")
	s.createSecret()
	s.putText("in", "small")
	inlineSteps, podSteps := s.stepper(rayshareTemplate("mode: inline")), s.stepper(rayshareTemplate(""))
	ladenSteps := s.stepper(rayshareTemplate("") + ` && cp in out
    envFrom: [{secretRef: {name: $POOL}}]
inputs: {artifacts: [{name: in, path: in, s3: {key: $POOL/in}}]}
outputs: {artifacts: [{name: out, path: out}]}`)
	var direct, inline, pod, laden, run timings
	figures.Rounds(9,
		s.directly(&direct, s.plainCluster(), func() json.RawMessage { return nil }),
		settled(func() { inlineSteps.timeStep(&inline) }),
		settled(func() { s.timeCommand(&run, s.terminal(s.pool, "entrypoint: "+benchJob)) }),
		settled(func() { podSteps.timeStep(&pod) }),
		settled(func() { ladenSteps.timeStep(&laden) }),
	)
	figures.Report(b,
		inline.against(&direct, "One warm step, inline / the Jobs API of a plain cluster", 0.75),
		run.against(&direct, "One warm step, rayshare run / the same", 0.75),
		pod.against(&direct, "One warm step, submitter pod / the same", 1),
		laden.against(&direct, "One warm step, with a Secret and a small file each way / the same", 1),
	)
}

// BenchmarkChecks gives an upper bound. The checks for fitness are part of the time from the lock to the binding, and
// a step asks for what its job has left while it fetches the outputs.
func BenchmarkChecks(b *testing.B) {
	s := benchScenario(b)
	ray, steps := s.nearRay(s.warm("")), s.stepper(rayshareTemplate("mode: inline"))
	const firstDriver, lockedToReady = "02000000", 1
	var seconds []float64
	figures.Rounds(9, func() {
		time.Sleep(settling)
		var step timings
		steps.timeStep(&step)
		began := time.Now()
		_, actorsErr := ray.Actors(s.Context(), firstDriver)
		_, groupsErr := ray.PlacementGroups(s.Context(), firstDriver)
		seconds = append(seconds, step.byStage[lockedToReady][0]+time.Since(began).Seconds())
		require.NoError(b, errors.Join(actorsErr, groupsErr))
	})
	figures.Report(b, figures.Figure{Name: "The checks of a used cluster, in a warm step", Unit: "s", Ours: figures.Of(seconds), Target: 0.1})
}

func BenchmarkFiftySteps(b *testing.B) {
	// Fifty drivers at once would not fit into the head's memory.
	const steps, atOnce = 50, 8
	// Two rounds of the other side outlast the default idleTimeout.
	s, policy := benchScenario(b), fmt.Sprint("idleTimeout: 30m, maxJobs: ", atOnce)
	s.warm(policy)
	dashboard := s.plainCluster()
	manifest := fanOut(steps, fmt.Sprintf("entrypoint: %q, submitter: {mode: inline}, sharing: {%s}", benchJob, policy))
	var direct, inline timings
	figures.Rounds(3,
		func() {
			var jobs errgroup.Group
			jobs.SetLimit(atOnce)
			began := time.Now()
			for range steps {
				jobs.Go(func() error { return s.runDirectly(dashboard, nil) })
			}
			require.NoError(b, jobs.Wait())
			direct.add(time.Since(began))
		},
		func() {
			took, _ := s.timeRun(func() client.Object { return s.submit(s.pool, manifest) })
			inline.add(took)
		},
	)
	figures.Report(b, inline.against(&direct, "Fifty parallel steps, inline / the Jobs API of a plain cluster", 0.75))
}

func BenchmarkMemory(b *testing.B) {
	s := benchScenario(b)
	cluster := s.warm("")
	resident := func(measure string, arguments ...string) float64 {
		pids := processesWith("cmdline", strings.Join(arguments, "\x00"))
		require.Len(b, pids, 1)
		mebibytes, err := figures.ResidentMiB(pids[0], measure)
		require.NoError(b, err)
		return mebibytes
	}
	var sidecar, submitter []float64
	figures.Rounds(3, func() {
		gate := fmt.Sprint("/tmp/gate-", len(sidecar))
		wf := s.submit(s.pool, `
spec:
  templates:
  - {name: main, steps: [[{name: job, template: job}], [{name: pause, template: pause}]]}
  - {name: job, plugin: {rayshare: {entrypoint: "seq 200000; until [ -f `+gate+` ]; do sleep 0.2; done"}}}
  - {name: pause, suspend: {}}
`)
		s.awaitRunning(wf)
		s.eventually("the submitter has printed the log", func(c *assert.CollectT) {
			assert.Contains(c, s.run("kubectl", "logs", "--tail=1", "--selector="+sharing.RunLabel+"="+string(wf.UID)), "200000")
		})
		submitter = append(submitter, resident(figures.Peak, "/rayshare", "submit"))
		s.finish(s.terminal(s.pool, "entrypoint: touch "+gate), 0)
		s.awaitMessage(wf, "succeeded on cluster "+cluster.Name)
		sidecar = append(sidecar, resident(figures.Now, "plugin", "--workflow="+wf.Name))
		s.resume(wf)
		s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	})
	figures.Report(b, figures.Memory("Memory of the sidecar, idle after a step", sidecar, 64),
		figures.Memory("Memory of the submitter, at its peak", submitter, 48))
}
