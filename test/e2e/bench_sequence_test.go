//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/testenv/figures"
)

func benchScenario(b *testing.B) *scenario {
	s := alone(b)
	s.needLab()
	figures.WatchCPU(b)
	s.awaitQuiet()
	return s
}

// awaitQuiet waits until nothing of the last side shares the machine with the next.
func (s *scenario) awaitQuiet() {
	s.eventually("no cluster or pod is left running", func(c *assert.CollectT) {
		assert.Empty(c, s.clusters())
		assert.Empty(c, s.run("kubectl", "get", "pods", "--output=name", "--field-selector=status.phase!=Succeeded,status.phase!=Failed"))
	})
}

// timeRun measures a run from its creation to its success.
func (s *scenario) timeRun(start func() client.Object) (time.Duration, []record) {
	began := time.Now()
	run := start()
	kind, err := api.GroupVersionKindFor(run)
	require.NoError(s, err)
	// kubectl watches, where a poll would add its own delay.
	ended := "jsonpath={.status.completionTime}"
	if kind.Kind == "Workflow" {
		ended = "condition=Completed"
	}
	s.run("kubectl", "wait", kind.Kind+"/"+run.GetName(), "--for="+ended, "--timeout="+patience.String())
	took := time.Since(began)
	phase := s.run("kubectl", "get", kind.Kind+"/"+run.GetName(), "--output=jsonpath={.status.phase}{.status.conditions[*].reason}")
	require.Contains(s, phase, "Succeeded", "the clock stops at the run's success")
	return took, s.records(run)
}

func rayshareTemplate(submitter string) string {
	return "plugin:\n  rayshare:\n    submitter: {" + submitter + "}\n    entrypoint: " + benchJob
}

func (s *scenario) timeFiveSteps(into *timings, template string) {
	manifest := "spec:\n  templates:\n  - name: main\n    steps:\n"
	for i := range 5 {
		manifest += fmt.Sprintf("    - [{name: step-%d, template: job}]\n", i)
	}
	took, records := s.timeRun(func() client.Object { return s.submit("", manifest+"  - name: job\n"+indent(4, template)) })
	into.add(took, records...)
}

// fiveSteps returns a side that starts from nothing.
func (s *scenario) fiveSteps(into *timings, template string) func() {
	return func() {
		s.timeFiveSteps(into, template)
		s.awaitQuiet()
	}
}

func BenchmarkArgo(b *testing.B) {
	s := benchScenario(b)
	s.allowRayJobs()
	var pod, inline, standby, perStep, standing timings
	figures.Rounds(3,
		s.fiveSteps(&pod, rayshareTemplate("")),
		s.fiveSteps(&perStep, resourceTemplate(rayJobWithCluster)),
		s.fiveSteps(&inline, rayshareTemplate("mode: inline")),
		func() {
			cluster := s.startStanding()
			s.timeFiveSteps(&standing, resourceTemplate(rayJobOnStanding))
			require.NoError(b, api.Delete(s.Context(), cluster, client.PropagationPolicy(metav1.DeletePropagationForeground)))
			s.awaitQuiet()
		},
		s.withStandby(func() { s.timeFiveSteps(&standby, rayshareTemplate("")) }),
	)
	figures.Report(b,
		pod.against(&perStep, "Five Argo steps / a cluster per step", 0.15),
		inline.against(&perStep, "Five Argo steps, inline / a cluster per step", 0),
		standby.against(&perStep, "Five Argo steps, with a standby / a cluster per step", 0.11),
		pod.against(&standing, "Five Argo steps / RayJobs on a running cluster", 0.60),
	)
}

// changeArgo runs kubectl commands on Argo's controller, and waits until the new one works.
func (s *scenario) changeArgo(commands ...[]string) {
	for _, args := range append(commands, []string{"rollout", "status", argoController}) {
		s.program("kubectl", append(args, "--namespace=argo")...)
	}
	s.eventually("the earlier controller has gone", func(c *assert.CollectT) {
		assert.Len(c, s.pods(victim{"argo", "app=workflow-controller", ""}), 1)
	})
	// The new one has to be elected first.
	s.awaitSuccess(s.submit("", `spec: {templates: [{name: main, suspend: {duration: "0"}}]}`))
}

const argoController = "deployment/workflow-controller"

// requeue sets Argo's DEFAULT_REQUEUE_TIME. Empty is its default.
func requeue(value string) []string {
	return []string{"set", "env", argoController, "DEFAULT_REQUEUE_TIME=" + value}
}

// BenchmarkArgo4 swaps the controller and the agent, and keeps Argo 4's CRDs.
func BenchmarkArgo4(b *testing.B) {
	s := benchScenario(b)
	if !strings.Contains(s.program("kubectl", "get", argoController, "--namespace=argo", "--output=wide"), ":v4.0.5") {
		b.Skip("this row needs STACK=newest")
	}
	use := func(version, requeueTime string) {
		s.changeArgo(requeue(requeueTime), []string{"patch", argoController, "--patch", fmt.Sprintf(`spec: {template: {spec: {containers: [
  {name: workflow-controller, image: "lab.local/workflow-controller:%s", args: [--executor-image, "lab.local/argoexec:%[1]s"]}]}}}`, version)})
	}
	b.Cleanup(func() { use("v4.0.5", "2s") })
	side := func(into *timings, version, requeueTime string) func() {
		return func() {
			use(version, requeueTime)
			s.fiveSteps(into, rayshareTemplate("mode: pod"))()
		}
	}
	var three, four, hasty timings
	figures.Rounds(3, side(&four, "v4.0.5", "2s"), side(&three, "v3.7.18", ""), side(&hasty, "v4.0.5", "500ms"))
	figures.Report(b,
		four.against(&three, "Five steps on Argo 4, requeue 2 s / on Argo 3.7", 1.15),
		hasty.against(&three, "Five steps on Argo 4, requeue 0.5 s / on Argo 3.7", 1.15),
	)
}

func BenchmarkArgoFastRequeue(b *testing.B) {
	s := benchScenario(b)
	s.allowRayJobs()
	before := s.program("kubectl", "get", argoController, "--namespace=argo",
		`--output=jsonpath={..env[?(@.name=="DEFAULT_REQUEUE_TIME")].value}`)
	b.Cleanup(func() { s.changeArgo(requeue(before)) })
	s.changeArgo(requeue("1s"))
	var pod, perStep timings
	figures.Rounds(3, s.fiveSteps(&pod, rayshareTemplate("mode: pod")), s.fiveSteps(&perStep, resourceTemplate(rayJobWithCluster)))
	figures.Report(b, pod.against(&perStep, "Five Argo steps, requeue 1 s / a cluster per step", 0.33))
}

func BenchmarkTekton(b *testing.B) {
	s := benchScenario(b)
	s.allowRayJobs()
	fiveTasks := func(into *timings, task string) func() {
		manifest, after := "spec:\n  pipelineSpec:\n    tasks:\n", ""
		for i := range 5 {
			manifest += fmt.Sprintf("    - name: task-%d\n      runAfter: [%s]\n", i, after) + indent(6, task)
			after = fmt.Sprint("task-", i)
		}
		return func() {
			took, records := s.timeRun(func() client.Object { return s.pipelineRun("", manifest) })
			into.add(took, records...)
			s.awaitQuiet()
		}
	}
	var shared, perTask, empty timings
	figures.Rounds(3,
		fiveTasks(&shared, rayTask("entrypoint: "+benchJob)),
		fiveTasks(&perTask, s.kubectlTask(rayJobWithCluster)),
		// This side shows how much of the time outside the steps is Tekton's and the kubelet's.
		fiveTasks(&empty, `taskSpec: {steps: [{name: nothing, image: "$IMAGE", command: [sh, -c, ":"]}]}`),
	)
	figures.Report(b,
		shared.against(&perTask, "Five Tekton tasks / a cluster per task", 0.33),
		empty.against(&perTask, "Five Tekton tasks that do nothing / a cluster per task", 0),
	)
}
