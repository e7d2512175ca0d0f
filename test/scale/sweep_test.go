//go:build e2e

package scale

import (
	"context"
	"io"
	"net"
	"net/http"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/argo"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/internal/testenv/figures"
)

// emptyCache spares Acquire a list of all clusters for each that it creates.
type emptyCache struct{ client.Reader }

func (emptyCache) List(context.Context, client.ObjectList, ...client.ListOption) error { return nil }

func key(namespace, name string) client.ObjectKey {
	return client.ObjectKey{Namespace: namespace, Name: name}
}

// BenchmarkSweep makes dry runs, so that each round has the same clusters to delete: one for every ten in use.
func BenchmarkSweep(b *testing.B) {
	sweeper := janitor.New(engine.Options{Client: testenv.API}, argo.Engine{})
	type side struct{ seconds, allocated []float64 }
	sweep := func(into *side, clusters int) func() {
		namespace := populate(b, clusters, 10, clusters/10)
		return func() {
			var before, after runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&before)
			began := time.Now()
			report, err := sweeper.Sweep(b.Context(), namespace, true)
			into.seconds = append(into.seconds, time.Since(began).Seconds())
			runtime.ReadMemStats(&after)
			into.allocated = append(into.allocated, float64(after.TotalAlloc-before.TotalAlloc)/(1<<20))
			require.NoError(b, err)
			require.Len(b, report, clusters+clusters/10)
			require.Len(b, slices.DeleteFunc(report, func(line janitor.Swept) bool { return line.Action == janitor.ActionKeep }), clusters/10)
		}
	}
	var small, large side
	figures.Rounds(9, sweep(&small, 200), sweep(&large, 2000))
	figures.Report(b,
		figures.Ratio("Time of a dry sweep of 2,000 clusters / of 200", "s", large.seconds, small.seconds, 11),
		figures.Ratio("Memory that it allocates", "MiB", large.allocated, small.allocated, 11),
	)
}

func freeAddress(b *testing.B) string {
	listener, err := new(net.ListenConfig).Listen(b.Context(), "tcp", "127.0.0.1:0")
	require.NoError(b, err)
	defer func() { assert.NoError(b, listener.Close()) }()
	return listener.Addr().String()
}

func sweepsDone(ctx context.Context, c *assert.CollectT, address string) int {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/metrics", nil)
	require.NoError(c, err)
	response, err := http.DefaultClient.Do(request)
	require.NoError(c, err)
	defer response.Body.Close()
	metrics, err := io.ReadAll(response.Body)
	require.NoError(c, err)
	match := regexp.MustCompile(`rayshare_sweeps_total{.*result="ok"} (\d+)`).FindSubmatch(metrics)
	require.NotNil(c, match)
	sweeps, err := strconv.Atoi(string(match[1]))
	require.NoError(c, err)
	return sweeps
}

// BenchmarkControllerMemory measures from the controller's start until it has seen a run off and swept five times.
func BenchmarkControllerMemory(b *testing.B) {
	program, namespace := build(b), populate(b, 2000, 1, 0)
	inParallel(b, 10_000, func(i int) error { return testenv.API.Create(b.Context(), foreignWorkflow(namespace, i)) })
	var peaks []float64
	figures.Rounds(3, func() {
		ours := &wfv1.Workflow{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "ours", Finalizers: []string{engine.Finalizer}}}
		require.NoError(b, testenv.API.Create(b.Context(), ours))
		require.NoError(b, testenv.API.Delete(b.Context(), ours))
		metrics := freeAddress(b)
		controller, stop := start(b, program, testenv.API.Config, "controller", "--namespaces", namespace, "--labelled-namespaces=false",
			"--sweep-period=2s",
			"--leader-elect=false", "--probe-address=0", "--metrics-address", metrics)
		defer stop()
		require.EventuallyWithT(b, func(c *assert.CollectT) {
			assert.True(c, apierrors.IsNotFound(testenv.API.Get(b.Context(), key(namespace, ours.Name), &wfv1.Workflow{})))
			assert.GreaterOrEqual(c, sweepsDone(b.Context(), c, metrics), 5)
		}, 5*testenv.Patience, time.Second)
		peak, err := figures.ResidentMiB(controller.Process.Pid, figures.Peak)
		require.NoError(b, err)
		peaks = append(peaks, peak)
	})
	figures.Report(b, figures.Memory("Memory of the controller, with 2,000 clusters and 10,000 other workflows", peaks, 200))
}
