//go:build e2e

package scale

import (
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/ray/raytest"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/internal/testenv/figures"
)

type writeCounter struct {
	next   http.RoundTripper
	writes *atomic.Int64
}

func (c writeCounter) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		c.writes.Add(1)
	}
	return c.next.RoundTrip(request)
}

// heartbeatWrites counts all writes of a workflow whose jobs run for ten minutes of a simulated clock.
func heartbeatWrites(b *testing.B, count int) float64 {
	var writes atomic.Int64
	config := rest.CopyConfig(testenv.API.Config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return writeCounter{next, &writes} })
	counted, err := kube.Connect(config)
	require.NoError(b, err)
	wf, ray, clock := newWorkflow(b, testenv.Namespace(b)), raytest.Start(b), clocktesting.NewFakeClock(time.Now())
	steps := executor.New(runOf(wf), engine.Options{Client: counted, Clock: clock, Route: ray.Route})
	advanceAll := func(phase engine.Phase) {
		for i := range count {
			status := steps.Advance(b.Context(), engine.Step{Holder: holderIn(wf, fmt.Sprint(i)), Source: spec.Source{Text: []byte(step)}})
			require.Equal(b, phase, status.Phase, status.Message)
		}
	}
	advanceAll(engine.Pending)
	testenv.MakeReady(b, &testenv.Clusters(b, wf.Namespace)[0])
	advanceAll(engine.Pending)
	for _, job := range ray.Accepted() {
		ray.Run(job.ID, "")
	}
	advanceAll(engine.Running)
	writes.Store(0)
	for range 120 {
		clock.Step(5 * time.Second)
		advanceAll(engine.Running)
	}
	return float64(writes.Load())
}

func BenchmarkHeartbeats(b *testing.B) {
	var one, hundred []float64
	figures.Rounds(3, func() { one = append(one, heartbeatWrites(b, 1)) }, func() { hundred = append(hundred, heartbeatWrites(b, 100)) })
	figures.Report(b, figures.Ratio("Heartbeat writes of 100 steps / of one", "writes", hundred, one, 1))
}
