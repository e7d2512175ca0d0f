//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/testenv/figures"
)

// withStandby returns a side that finds a warm standby.
func (s *scenario) withStandby(side func()) func() {
	return func() {
		restore := s.reconfigure("standby: [{}]")
		s.awaitStandby()
		time.Sleep(settling)
		side()
		restore()
		s.awaitQuiet()
	}
}

func (s *scenario) timeOneStep(into *timings, pool, policy string) record {
	took, records := s.timeRun(func() client.Object { return argoInline(s, pool, "entrypoint: "+benchJob, "sharing: {"+policy+"}") })
	into.add(took, records...)
	return records[0]
}

func BenchmarkDedicated(b *testing.B) {
	s := benchScenario(b)
	var cold, standby timings
	dedicated := func(into *timings) func() { return func() { s.timeOneStep(into, "", "scope: step") } }
	figures.Rounds(3, func() {
		dedicated(&cold)()
		s.awaitQuiet()
	}, s.withStandby(dedicated(&standby)))
	figures.Report(b, standby.against(&cold, "A dedicated step with a standby / from cold", 0.35))
}

func BenchmarkDroppedWorkers(b *testing.B) {
	s := benchScenario(b)
	const policy = "idleTimeout: 30m, workersIdleTimeout: 1s"
	var cold, dropped timings
	figures.Rounds(3, func() {
		cluster := s.timeOneStep(&cold, s.pool, policy).Cluster
		s.awaitNoWorkers(cluster)
		time.Sleep(settling)
		require.Equal(b, cluster, s.timeOneStep(&dropped, s.pool, policy).Cluster)
		s.run("rayshare", "release", "--force", cluster.Name)
		s.awaitQuiet()
	})
	figures.Report(b, dropped.against(&cold, "A step on a cluster that has dropped its workers / from cold", 0.6))
}

// BenchmarkLastRelease runs one plain step with each release's rayshare run, on a cluster of that release's making.
func BenchmarkLastRelease(b *testing.B) {
	s := benchScenario(b)
	s.releasePool()
	var cold, warm [2][]float64
	step := func(release int, into *[2][]float64, pool string) func() {
		return func() {
			time.Sleep(settling)
			// The variable keeps the two from sharing a cluster.
			command := s.terminal(pool, fmt.Sprintf("entrypoint: %s\ncluster: {env: [{name: RELEASE, value: '%d'}]}", benchJob, release))
			if release == 1 {
				command.Path = filepath.Join(os.Getenv("RAYSHARE_LAB"), "released/bin/rayshare")
			}
			began := time.Now()
			s.finish(command, 0)
			if into[release] = append(into[release], time.Since(began).Seconds()); pool == "" {
				s.awaitQuiet()
			}
		}
	}
	figures.Rounds(5, step(0, &cold, ""), step(1, &cold, ""))
	step(0, new([2][]float64), s.pool)()
	step(1, new([2][]float64), s.pool)()
	figures.Rounds(9, step(0, &warm, s.pool), step(1, &warm, s.pool))
	slower := func(name string, seconds [2][]float64) figures.Figure {
		return secondsMore(name+": seconds more than with the last release", seconds[0], seconds[1], 0.3)
	}
	figures.Report(b, slower("A plain warm step", warm), slower("A plain step from cold", cold))
}
