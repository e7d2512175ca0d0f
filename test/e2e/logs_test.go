//go:build e2e

package e2e

import (
	"bufio"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestLogsOutlastTheCluster(t *testing.T) {
	s := parallel(t)
	// The log has 107 KiB.
	step := []string{"entrypoint: seq 20000", "sharing: {idleTimeout: 1h}", headOnly}
	pod, inline, task := argoPod(s, s.pool, step...), argoInline(s, s.pool, step...), tektonAction(s, s.pool, step...)
	check := func(run client.Object, source string, whole bool) {
		log, said := s.finish(s.command("rayshare", "logs", run.GetName()), 0)
		assert.Contains(t, said, source)
		assert.Contains(t, log, "\n10000\n")
		assert.Contains(t, log, "\n20000\n")
		assert.Equal(t, whole, strings.Contains(log, "\n2\n3\n"), source)
	}
	for _, run := range []client.Object{pod, inline, task} {
		s.succeeds(run)
		check(run, "read from cluster", true)
	}
	cluster := s.records(pod)[0].Cluster
	s.run("kubectl", "wait", "--for=condition=Complete", "--timeout="+patience.String(), "job/"+s.records(pod)[0].Job)
	s.run("rayshare", "release", cluster.Name)
	s.awaitGone(clusterStub(cluster))

	check(pod, "the submitter's", true)
	check(task, "the submitter's", true)
	check(inline, "record's copy of its last 64 KiB", false)
	assert.Contains(t, s.run("argo", "logs", "--no-color", pod.GetName()), ": 20000\n")
}

func TestSoakLogsFollowAStepByItsName(t *testing.T) {
	s := parallel(t)
	wf := s.submit(commonPool, `
spec:
  templates:
  - {name: main, steps: [[{name: first, template: quick}], [{name: second, template: slow}]]}
  - {name: quick, plugin: {rayshare: {entrypoint: printf 'line-%s\n' 0}}}
  - name: slow
    plugin:
      rayshare:
        entrypoint: printf 'line-%s\n' 1; `+untilOpened+`; printf 'line-%s\n' 2`)
	follow := s.command("rayshare", "logs", wf.Name, "second", "-f")
	output, err := follow.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, follow.Start())
	var lines []string
	for scanner := bufio.NewScanner(output); scanner.Scan(); {
		if line := scanner.Text(); strings.HasPrefix(line, "line-") {
			if lines = append(lines, line); len(lines) == 1 {
				s.open(s.clustersUsed(wf)[0])
			}
		}
	}
	require.NoError(t, follow.Wait())
	assert.Equal(t, []string{"line-1", "line-2"}, lines)
	s.succeeds(wf)
}

func TestSoakHugeLogFitsTheSubmittersMemory(t *testing.T) {
	s := parallel(t)
	wf := argoPod(s, commonPool, "python: |\n  for _ in range(200_000): print('x' * 999)\n  print('the end')")
	r := s.succeeds(wf)
	assert.Contains(t, r.Log, "\nthe end\n")
	s.run("kubectl", "wait", "--for=condition=Complete", "--timeout="+patience.String(), "job/"+r.Job)
	var pods corev1.PodList
	require.NoError(t, api.List(t.Context(), &pods, ownedBy(wf)...))
	require.Len(t, pods.Items, 1, "a submitter that was killed would have a successor")
	assert.Equal(t, "128Mi", pods.Items[0].Spec.Containers[0].Resources.Limits.Memory().String())

	// The kubelet rotates the pod's log, but Ray has all of it.
	logs := s.command("rayshare", "logs", wf.GetName())
	output, err := logs.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, logs.Start())
	size, err := io.Copy(io.Discard, output)
	require.NoError(t, err)
	require.NoError(t, logs.Wait())
	assert.InDelta(t, 200_000_000, size, 1000)
}
