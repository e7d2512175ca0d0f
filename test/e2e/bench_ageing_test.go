//go:build e2e

package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/rayshare/rayshare/internal/testenv/figures"
	"github.com/rayshare/rayshare/sharing"
)

func BenchmarkAgeing(b *testing.B) {
	const steps, window = 1000, 100
	s := benchScenario(b)
	s.releasePool()
	_, _, first := s.runOnPool("entrypoint: " + benchJob)
	clusters, seconds := map[sharing.ClusterRef]bool{first: true}, make([]float64, steps/window)
	for i := range steps {
		// A thousand jobs that all connect to Ray would take over an hour.
		entrypoint, began := `"true"`, time.Now()
		if i%10 == 0 {
			entrypoint = benchJob
		}
		_, _, cluster := s.runOnPool("entrypoint: " + entrypoint)
		clusters[cluster] = true
		if seconds[i/window] += time.Since(began).Seconds(); (i+1)%window == 0 {
			b.Logf("the hundred up to step %d took %.0f s", i+1, seconds[i/window])
		}
	}
	figure := figures.Ratio("The last hundred of 1,000 steps in one pool / the first hundred", "s", seconds[len(seconds)-1:], seconds[:1], 1.1)
	figure.Note = fmt.Sprintf("none failed, and the cluster was replaced %d times", len(clusters)-1)
	figures.Report(b, figure)
}
