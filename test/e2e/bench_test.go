//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/rayshare/rayshare/internal/rayjobs"
	"github.com/rayshare/rayshare/sharing"
)

// benchJob starts Ray and runs one task.
const benchJob = `python -c 'import ray; ray.init(); ray.get(ray.remote(lambda:1).remote())'`

func fiveSteps(template string) string {
	steps := ""
	for i := range 5 {
		steps += fmt.Sprintf("    - [{name: step-%d, template: job}]\n", i)
	}
	return "spec:\n  templates:\n  - name: main\n    steps:\n" + steps + "  - name: job\n" + indent(4, template)
}

// rayJobPerStep is what people do without rayshare, on the same pods as the lab's default profile.
const rayJobPerStep = `resource:
  action: create
  setOwnerReference: true
  successCondition: status.jobStatus == SUCCEEDED
  failureCondition: status.jobDeploymentStatus == Failed
  manifest: |
    apiVersion: ray.io/v1
    kind: RayJob
    metadata: {generateName: baseline-}
    spec:
      entrypoint: ` + benchJob + `
      shutdownAfterJobFinishes: true
      submitterPodTemplate:
        spec:
          restartPolicy: Never
          containers: [{name: submitter, image: "$IMAGE", resources: {requests: {cpu: 10m}}}]
      rayClusterSpec:
        headGroupSpec:
          rayStartParams: {num-cpus: "0", object-store-memory: "100000000"}
          template: &pod
            spec:
              containers:
              - name: ray
                image: $IMAGE
                resources: {requests: {cpu: 50m, memory: 512Mi}, limits: {memory: 4Gi}}
        workerGroupSpecs:
        - groupName: cpu
          replicas: 1
          minReplicas: 1
          maxReplicas: 1
          rayStartParams: {num-cpus: "2", object-store-memory: "100000000"}
          template: *pod`

// timeWorkflow returns how long a workflow takes on an otherwise empty namespace.
func (s *scenario) timeWorkflow(manifest string) time.Duration {
	s.eventually("no cluster is left", func(c *assert.CollectT) { assert.Empty(c, s.clusters()) })
	started := time.Now()
	s.awaitEnd(s.submit("", manifest), wfv1.WorkflowSucceeded)
	return time.Since(started)
}

// BenchmarkFiveArgoSteps compares five steps in sequence, cold start included, with a RayJob and a cluster for each.
func BenchmarkFiveArgoSteps(b *testing.B) {
	s := alone(b)
	s.run("kubectl", "create", "role", s.pool, "--verb=create,get,patch", "--resource=rayjobs,workflowtaskresults")
	s.run("kubectl", "create", "rolebinding", s.pool, "--role="+s.pool, "--serviceaccount="+s.namespace+":workflow")
	b.Cleanup(func() { s.run("kubectl", "delete", "role,rolebinding", s.pool) })
	shared := func(mode string) string {
		return fiveSteps("plugin:\n  rayshare:\n    submitter: {mode: " + mode + "}\n    entrypoint: " + benchJob)
	}
	var pod, baseline, inline time.Duration
	for b.Loop() {
		pod += s.timeWorkflow(shared("pod"))
		baseline += s.timeWorkflow(fiveSteps(rayJobPerStep))
		inline += s.timeWorkflow(shared("inline"))
	}
	b.Logf("baseline %s, submitter pod %s, inline %s", baseline, pod, inline)
	b.ReportMetric(pod.Seconds()/baseline.Seconds(), "pod/baseline")
	b.ReportMetric(inline.Seconds()/baseline.Seconds(), "inline/baseline")
}

// BenchmarkRunOnAWarmCluster compares rayshare run with submitting the same job straight to the Jobs API.
func BenchmarkRunOnAWarmCluster(b *testing.B) {
	s := alone(b)
	_, said := s.finish(s.terminal(commonPool, "entrypoint: "+benchJob), 0)
	ray := s.ray(sharing.ClusterRef{Namespace: s.namespace, Name: regexp.MustCompile(`succeeded on cluster (\S+)`).FindStringSubmatch(said)[1]})
	direct := func(runtimeEnv string) time.Duration {
		id, started := s.pool+"-"+rand.String(8), time.Now()
		require.NoError(b, ray.Submit(s.Context(), rayjobs.Submission{ID: id, Entrypoint: benchJob, RuntimeEnv: []byte(runtimeEnv)}))
		require.Eventually(b, func() bool {
			job, err := ray.Job(s.Context(), id)
			return err == nil && job.Status == rayjobs.Succeeded
		}, patience, 100*time.Millisecond)
		return time.Since(started)
	}
	var plain, withVariable, run []time.Duration
	var peak int64
	for b.Loop() {
		for range 9 {
			// Every job of rayshare's has a variable, and Ray may take longer over a job that has one.
			plain, withVariable = append(plain, direct("{}")), append(withVariable, direct(`{"env_vars": {"A": "`+rand.String(8)+`"}}`))
			command, started := s.terminal(commonPool, "entrypoint: "+benchJob), time.Now()
			s.finish(command, 0)
			run = append(run, time.Since(started))
			peak = max(peak, command.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
		}
	}
	median := func(name string, times []time.Duration) float64 {
		slices.Sort(times)
		b.Logf("%s: %s, from %s to %s", name, times[len(times)/2], times[0], times[len(times)-1])
		return times[len(times)/2].Seconds()
	}
	ours := median("rayshare run", run)
	b.ReportMetric(ours/median("Jobs API", plain), "run/direct")
	b.ReportMetric(ours/median("Jobs API, with a variable", withVariable), "run/direct-with-variable")
	b.ReportMetric(float64(peak)/1024, "peak-MiB")
}

// BenchmarkIdleSidecar measures the Argo plugin between steps. It reads the process, and so needs the lab.
func BenchmarkIdleSidecar(b *testing.B) {
	s := alone(b)
	wf := s.submit(commonPool, `
spec:
  templates:
  - {name: main, steps: [[{name: job, template: job}], [{name: pause, template: pause}]]}
  - {name: job, plugin: {rayshare: {entrypoint: "true"}}}
  - {name: pause, suspend: {}}
`)
	s.awaitMessage(wf, "succeeded on cluster")
	for b.Loop() {
		b.ReportMetric(s.residentMiB("--workflow="+wf.Name), "resident-MiB")
	}
	s.resume(wf)
	s.awaitEnd(wf, wfv1.WorkflowSucceeded)
}

func (s *scenario) residentMiB(argument string) float64 {
	commands, err := filepath.Glob("/proc/[0-9]*/cmdline")
	require.NoError(s, err)
	for _, path := range commands {
		if command, _ := os.ReadFile(path); strings.Contains(string(command), argument) {
			status, err := os.ReadFile(filepath.Join(filepath.Dir(path), "status"))
			require.NoError(s, err)
			kibibytes, err := strconv.ParseFloat(regexp.MustCompile(`VmRSS:\s*(\d+)`).FindStringSubmatch(string(status))[1], 64)
			require.NoError(s, err)
			return kibibytes / 1024
		}
	}
	s.Fatalf("no process has the argument %s", argument)
	return 0
}
