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
	step := []string{"entrypoint: " + benchJob}
	_, _, first := s.runOnPool(step...)
	clusters, seconds := map[sharing.ClusterRef]bool{first: true}, make([]float64, steps/window)
	for i := range steps {
		began := time.Now()
		_, _, cluster := s.runOnPool(step...)
		clusters[cluster] = true
		seconds[i/window] += time.Since(began).Seconds()
	}
	figure := figures.Ratio("The last hundred of 1,000 steps in one pool / the first hundred", "s", seconds[len(seconds)-1:], seconds[:1], 1.1)
	figure.Note = fmt.Sprintf("none failed, and the cluster was replaced %d times", len(clusters)-1)
	figures.Report(b, figure)
}
