//go:build e2e

package scale

import (
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/ray/raytest"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/internal/testenv/figures"
)

// withRay returns an address that is the API server's, but for its proxy to Services, which leads to ray.
func withRay(b *testing.B, ray http.Handler) *rest.Config {
	target, err := url.Parse(testenv.API.Config.Host)
	require.NoError(b, err)
	api := httputil.NewSingleHostReverseProxy(target)
	api.Transport, err = rest.TransportFor(testenv.API.Config)
	require.NoError(b, err)
	api.ErrorLog = log.New(io.Discard, "", 0)
	front := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if service, _, proxied := strings.Cut(request.URL.Path, "/proxy/"); proxied {
			http.StripPrefix(service+"/proxy", ray).ServeHTTP(w, request)
		} else {
			api.ServeHTTP(w, request)
		}
	}))
	front.EnableHTTP2 = true
	front.StartTLS()
	b.Cleanup(front.Close)
	return &rest.Config{Host: front.URL, BearerToken: "unused", TLSClientConfig: rest.TLSClientConfig{Insecure: true}}
}

// playArgo takes the results out of a WorkflowTaskSet as Argo does, until no entry is left.
func playArgo(b *testing.B, watching client.WithWatch, taskSet *wfv1.WorkflowTaskSet) {
	events, err := watching.Watch(b.Context(), &wfv1.WorkflowTaskSetList{}, client.InNamespace(taskSet.Namespace))
	require.NoError(b, err)
	defer events.Stop()
	defer time.AfterFunc(10*testenv.Patience, events.Stop).Stop()
	for event := range events.ResultChan() {
		current, ended := event.Object.(*wfv1.WorkflowTaskSet), map[string]*struct{}{}
		if len(current.Spec.Tasks) == 0 {
			return
		}
		for id, result := range current.Status.Nodes {
			if result.Phase.Completed() {
				require.Equal(b, wfv1.NodeSucceeded, result.Phase, result.Message)
				ended[id] = nil
			}
		}
		if len(ended) > 0 {
			removal, err := json.Marshal(ended)
			require.NoError(b, err)
			require.NoError(b, testenv.API.Status().Patch(b.Context(), current,
				client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"status": {"nodes": %s}}`, removal))))
			require.NoError(b, testenv.API.Patch(b.Context(), current,
				client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"spec": {"tasks": %s}}`, removal))))
		}
	}
	b.Fatal("the fan-out did not end")
}

// fanOuts are the rounds of one size. All but peak are for one step.
type fanOuts struct{ seconds, cpu, memory, peak []float64 }

// run gives a sidecar steps that all want to run at once, and whose jobs take no time.
func (f *fanOuts) run(b *testing.B, program string, steps int) {
	wf, ray := newWorkflow(b, testenv.Namespace(b)), raytest.New()
	ray.SucceedAtOnce()
	token, address := filepath.Join(b.TempDir(), "token"), freeAddress(b)
	require.NoError(b, os.WriteFile(token, []byte("token"), 0o600))
	_, port, _ := net.SplitHostPort(address)
	sidecar, stop := start(b, program, withRay(b, ray), "plugin", "-n", wf.Namespace, "--workflow", wf.Name, "--token-file", token,
		"--port", port)
	require.EventuallyWithT(b, func(c *assert.CollectT) {
		connection, err := new(net.Dialer).DialContext(b.Context(), "tcp", address)
		require.NoError(c, err)
		assert.NoError(c, connection.Close())
	}, testenv.Patience, testenv.Tick)
	idle, err := figures.ResidentMiB(sidecar.Process.Pid, figures.Now)
	require.NoError(b, err)

	taskSet := &wfv1.WorkflowTaskSet{ObjectMeta: metav1.ObjectMeta{Namespace: wf.Namespace, Name: wf.Name},
		Spec: wfv1.WorkflowTaskSetSpec{Tasks: map[string]wfv1.Template{}}}
	for i := range steps {
		taskSet.Spec.Tasks[fmt.Sprint(wf.Name, "-", 1e9+i)] = wfv1.Template{Name: "job",
			Plugin: &wfv1.Plugin{Object: wfv1.Object{Value: []byte(`{"rayshare": ` + step + `}`)}}}
	}
	watching, err := client.NewWithWatch(testenv.API.Config, client.Options{Scheme: testenv.API.Scheme(), Mapper: testenv.API.RESTMapper()})
	require.NoError(b, err)
	began := time.Now()
	require.NoError(b, testenv.API.Create(b.Context(), taskSet))
	require.Eventually(b, func() bool { return len(testenv.Clusters(b, wf.Namespace)) > 0 }, testenv.Patience, testenv.Tick)
	testenv.MakeReady(b, &testenv.Clusters(b, wf.Namespace)[0])
	playArgo(b, watching, taskSet)
	took := time.Since(began)
	peak, err := figures.ResidentMiB(sidecar.Process.Pid, figures.Peak)
	require.NoError(b, err)
	stop()
	require.Len(b, ray.Accepted(), steps)

	n, used := float64(steps), sidecar.ProcessState.UserTime()+sidecar.ProcessState.SystemTime()
	f.seconds, f.cpu = append(f.seconds, took.Seconds()/n), append(f.cpu, used.Seconds()/n)
	f.memory, f.peak = append(f.memory, (peak-idle)/n), append(f.peak, peak)
}

// further takes out what a single step costs, which weighs more on each step of a small fan-out.
func further(perStep []float64, steps float64, single []float64) []float64 {
	rounds := make([]float64, len(perStep))
	for i := range rounds {
		rounds[i] = (perStep[i]*steps - single[i]) / (steps - 1)
	}
	return rounds
}

func BenchmarkFanOut(b *testing.B) {
	program := build(b)
	var one, hundred, thousand fanOuts
	figures.Rounds(3, func() { one.run(b, program, 1) }, func() { hundred.run(b, program, 100) }, func() { thousand.run(b, program, 1000) })
	figures.Report(b,
		figures.Ratio("Time per step in a fan-out of 1,000 / of 100", "s", thousand.seconds, hundred.seconds, 1.2),
		figures.Ratio("The sidecar's CPU time per step", "s", thousand.cpu, hundred.cpu, 1.2),
		figures.Ratio("The sidecar's added memory per step", "MiB", thousand.memory, hundred.memory, 1.2),
		figures.Ratio("Time per further step", "s", further(thousand.seconds, 1000, one.seconds), further(hundred.seconds, 100, one.seconds), 0),
		figures.Ratio("Memory per further step", "MiB", further(thousand.memory, 1000, one.memory), further(hundred.memory, 100, one.memory), 0),
		figures.Memory("Memory of the sidecar, at its peak with 1,000 steps", thousand.peak, 128),
	)
}
