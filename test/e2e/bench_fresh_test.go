//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/testenv/figures"
	"github.com/rayshare/rayshare/sharing"
)

// largeImage has 100,000 files.
const largeImage = "cluster: {image: " + newestRay + "-large}"

func secondsMore(name string, ours, against []float64, target float64) figures.Figure {
	more := slices.Clone(ours)
	for i := range more {
		more[i] -= against[i]
	}
	return figures.Figure{
		Name: name, Unit: "s", Ours: figures.Of(more), Target: target,
		Note: fmt.Sprintf("%.2f s against %.2f", figures.Of(ours).Median, figures.Of(against).Median),
	}
}

// BenchmarkNewRun has each run follow the last at once. Their jobs leave a file on both nodes.
func BenchmarkNewRun(b *testing.B) {
	s := benchScenario(b)
	s.releasePool()
	const job = `entrypoint: python -c 'import ray; leave = lambda:open("/tmp/left", "w").close(); leave(); ray.get(ray.remote(leave).remote())'`
	step := "    plugin:\n      rayshare:\n" + indent(8, job, "submitter: {mode: inline}", largeImage)
	s.runOnPool(job, largeImage)
	var first, second []float64
	figures.Rounds(7, func() {
		wf := s.submit(s.pool, "spec:\n  templates:\n  - {name: main, steps: [[{name: a, template: job}], [{name: b, template: "+
			"job}]]}\n  - name: job\n"+step)
		s.awaitEnd(wf, wfv1.WorkflowSucceeded)
		records := s.records(wf)
		slices.SortFunc(records, func(a, b record) int { return a.Created.Compare(b.Created) })
		first, second = append(first, records[0].Submitted.Sub(records[0].Created).Seconds()), append(second,
			records[1].Submitted.Sub(records[1].Created).Seconds())
	})
	var removes, keeps []float64
	terminal := func(into *[]float64, policy string) func() {
		return func() {
			s.runOnPool(job, largeImage, policy)
			began := time.Now()
			s.runOnPool(job, largeImage, policy)
			*into = append(*into, time.Since(began).Seconds())
			time.Sleep(settling)
		}
	}
	figures.Rounds(9, terminal(&removes, ""), terminal(&keeps, keeping))
	assert.Len(b, s.clusters(client.MatchingLabels{sharing.PoolLabel: s.pool}), 2)
	figures.Report(b, secondsMore("A new workflow's first step until Ray has its job: seconds more than its second", first, second, 0.2),
		secondsMore("rayshare run straight after another: seconds more than with leftovers: keep", removes, keeps, 0.2))
}

func BenchmarkOverlappingRuns(b *testing.B) {
	const runs, atOnce = 200, 40
	s := benchScenario(b)
	s.releasePool()
	const job = `python: |
  import os, random, socket, tempfile
  print("on", socket.gethostname())
  def work():
      os.makedirs(os.path.expanduser("~/.cache/models"), exist_ok=True)
      for path in "own", tempfile.mkstemp()[1], os.path.expanduser(f"~/.cache/models/{random.random()}"):
          open(path, "w").close()
  work()
  if %d == 0:
      import ray
      ray.get(ray.remote(work).remote())
`
	var begun atomic.Int64
	var heads sync.Map
	var runners sync.WaitGroup
	began := time.Now()
	for range atOnce {
		runners.Go(func() {
			for n := begun.Add(1); n <= runs; n = begun.Add(1) {
				// A later cluster may get an earlier one's name, but its head does not.
				said, err := s.terminal(s.pool, fmt.Sprintf(job, n%5)).CombinedOutput()
				assert.NoError(b, err, "%s", said)
				heads.Store(regexp.MustCompile(`(?m)^on \S+`).FindString(string(said)), true)
			}
		})
	}
	runners.Wait()
	clusters := 0.0
	for range heads.Range {
		clusters++
	}
	figures.Report(b, figures.Figure{
		Name: "Clusters for 200 runs of well-behaved jobs, 40 at a time", Unit: "clusters", Ours: figures.Of([]float64{clusters}), Target: 1,
		Note: fmt.Sprintf("%.0f s in all", time.Since(began).Seconds()),
	})
}

func BenchmarkPinnedPackages(b *testing.B) {
	s := benchScenario(b)
	s.releasePool()
	index := s.index("1.0")
	var seconds [2][]float64
	environments := map[string]bool{}
	run := func(side int, requirement string) func() {
		return func() {
			began := time.Now()
			_, environment := s.build("", "runtimeEnv: {pip: ['"+index+"', "+requirement+"]}", headOnly)
			if seconds[side] = append(seconds[side], time.Since(began).Seconds()); side == 0 {
				environments[environment] = true
			}
		}
	}
	run(0, "lib==1.0")()
	seconds[0] = nil
	figures.Rounds(5, run(0, "lib==1.0"), run(1, "lib"))
	figures.Report(b, figures.Figure{
		Name: "Installs of one pinned list in six runs", Unit: "installs", Ours: figures.Of([]float64{float64(len(environments))}), Target: 1,
		Note: fmt.Sprintf("a warm run takes %.1f s, and %.1f if the list is not pinned", figures.Of(seconds[0]).Median,
			figures.Of(seconds[1]).Median),
	})
}
