//go:build e2e

package e2e

import (
	"bufio"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestJobThatAsksForAGPUSaysSoAndCanBeLookedInto(t *testing.T) {
	s := parallel(t)
	const asks, says = "ray.get(ray.remote(lambda: 1).options(num_gpus=1).remote())",
		"can never be placed: the cluster has no GPU; ask for less, or add nvidia.com/gpu to cluster.workers"
	waits, ends := argoInline(s, commonPool, python(asks)), argoInline(s, commonPool, python(asks), "stallTimeout: 5s")
	s.awaitSaid(waits, says)
	r := s.records(waits)[0]
	t.Log("it said so", time.Since(r.Started).Round(time.Second), "after the job's start")
	assert.Contains(t, s.fails(ends), "stallTimeout (5s): its task")

	assert.Contains(t, s.run("rayshare", "shell", waits.GetName(), "--", "hostname"), r.Cluster.Name+"-head")
	assert.Contains(t, s.run("rayshare", "explain", waits.GetName(), ends.GetName()), "share cluster "+r.Cluster.Name)

	dashboard := s.command("rayshare", "dashboard", waits.GetName(), "--port=0")
	printed, err := dashboard.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, dashboard.Start())
	t.Cleanup(func() {
		assert.NoError(t, dashboard.Process.Kill())
		assert.Error(t, dashboard.Wait())
	})
	link, err := bufio.NewReader(printed).ReadString('\n')
	require.NoError(t, err)
	address, _, _ := strings.Cut(link, "#")
	for path, text := range map[string]string{"": "<html", "api/jobs/" + r.Job: `"RUNNING"`} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address+path, nil)
		require.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		page, err := io.ReadAll(response.Body)
		require.NoError(t, errors.Join(err, response.Body.Close()))
		assert.Contains(t, string(page), text)
	}
	require.NoError(t, api.Delete(t.Context(), waits))
}

// savesACheckpoint takes some seconds over it, once it is told to end.
func savesACheckpoint(l *ledger, seconds string) string {
	return "entrypoint: |\n" + indent(2, "save() { sleep "+seconds+"; echo whole >checkpoint; "+l.write("saved")+"; exit 1; }",
		"trap save TERM", l.write("ran"), "sleep 600 & wait")
}

func TestSoakJobHasItsGracePeriodToSaveACheckpoint(t *testing.T) {
	s := parallel(t)
	wf := s.submit(commonPool, oneStep(savesACheckpoint(s.ledger(), "20"), "jobTimeout: 10s", "stopGracePeriod: 30s")+
		indent(4, "outputs: {artifacts: [{name: checkpoint, path: checkpoint, archive: {none: {}}}]}"))
	node := s.awaitEnd(wf, wfv1.WorkflowFailed)[0]
	assert.Contains(t, node.Message, "jobTimeout")
	assert.Equal(t, "whole\n", s.readStored(node, "checkpoint"))
}

func TestSoakDeletedRunAndItsClusterWaitForALongGracePeriod(t *testing.T) {
	s := parallel(t)
	l := s.ledger()
	wf := argoInline(s, "", savesACheckpoint(l, "100"), "stopGracePeriod: 3m", headOnly)
	r := l.awaitRan(s.awaitRunning(wf))
	require.NoError(t, api.Delete(t.Context(), wf))
	s.awaitGone(wf)
	assert.Equal(t, 1, l.count("saved", r.Job))
}

func TestSoakDrainIsRefusedWhileAJobRunsAndAllowedAfterIt(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	l := s.ledger()
	wf := argoInline(s, s.pool, l.job("done"), headOnly)
	head := headOf(s.awaitRunning(wf).Cluster)
	refusal, err := s.eviction(head).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(refusal), "disruption budget")
	l.open("done")
	s.awaitSuccess(wf)
	s.eventually("the idle head is evicted", func(c *assert.CollectT) { assert.NoError(c, s.eviction(head).Run()) })
}
