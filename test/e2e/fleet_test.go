//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestSoakTeamJoinsAndLeavesWithoutTheControllersRestart(t *testing.T) {
	s := parallel(t).inNewNamespace()
	before := s.pods(ourController)[0]
	s.program("kubectl", "label", "namespace", s.namespace, "rayshare.dev/enabled=true")
	s.program("helm", "install", "rayshare", chartInTheCheckout, "--namespace", s.namespace, "--wait", "--values", labValues(),
		"--set", "image.tag=current,controller.enabled=false,namespaces=null")
	assert.Contains(t, s.run("rayshare", "doctor"), "Problems: 0")
	s.mainJob("workflow")
	s.checkNothingLeft()
	s.runs = nil

	assert.Contains(t, s.program("helm", "uninstall", "rayshare", "--namespace", s.namespace), "no cluster of rayshare's remains")
	s.eventually("the controller has let go", func(c *assert.CollectT) {
		assert.Regexp(c, "a namespace has left.*"+s.namespace, s.program("kubectl", "logs", "--namespace", before.Namespace, before.Name))
	})
	assert.NotContains(t, s.program("kubectl", "get", "clusterroles,clusterrolebindings", "--output=name"), s.namespace+"-rayshare")
	assert.Equal(t, before.Status.ContainerStatuses, s.pods(ourController)[0].Status.ContainerStatuses)
}

func TestSoakUpgradeFromTheLastReleaseWithStepsInFlight(t *testing.T) {
	s := parallel(t).inNewNamespace()
	released := filepath.Join(os.Getenv("RAYSHARE_LAB"), "released/manifests/chart")
	// The released chart refuses a value that it does not know.
	installed := s.install(released, "image.tag=released", `--set-json=argo={"serviceAccounts": ["workflow"]}`)
	l := s.ledger()
	start := func(frontEnd frontEnd, gate string) client.Object {
		return frontEnd(s, s.pool, l.job(gate), headOnly, "sharing: {idleTimeout: 30s}")
	}
	var runs []client.Object
	for _, frontEnd := range []frontEnd{argoPod, argoInline, tektonAction} {
		runs = append(runs, start(frontEnd, "upgraded"))
	}
	s.create("{metadata: {name: lab-stores}, stringData: {user: "+storeUser+", password: "+storePassword+"}}", &corev1.Secret{})
	withFiles := func(gate string) *wfv1.Workflow {
		return s.submit(s.pool, oneStep(l.job(gate)+" && cp in out", headOnly, "sharing: {idleTimeout: 30s}")+indent(4,
			"inputs: {artifacts: [{name: in, path: in, raw: {data: carried}}]}",
			"outputs: {artifacts: [{name: out, path: out, archive: {none: {}}, "+s3At(storeAddress, "{name: lab-stores, key: password}")+"}]}"))
	}
	stored, restarted := withFiles("upgraded"), withFiles("upgraded")
	fetching := s.terminal(s.pool, l.job("upgraded")+" && echo carried >out\nfiles: {outputs: [out]}\nsharing: {idleTimeout: 30s}\n"+headOnly)
	fetching.Path, fetching.Dir = filepath.Join(os.Getenv("RAYSHARE_LAB"), "released/bin/rayshare"), t.TempDir()
	require.NoError(t, fetching.Start())
	runs = append(runs, stored, restarted)
	cancelled := start(argoInline, "never")
	s.eventually("all jobs run", func(c *assert.CollectT) { assert.Len(c, l.lines(), len(runs)+2) })
	for _, run := range append(runs, cancelled) {
		l.awaitRan(s.awaitRunning(run))
	}

	s.program("helm", "upgrade", "rayshare", chartInTheCheckout, "--namespace", installed.home, "--wait", "--reuse-values", "--set",
		"image.tag=current")
	assert.Contains(t, s.run("rayshare", "doctor"), "Problems: 0")
	// A new agent pod has the new plugin, which carries on from the old one's record.
	require.True(t, s.destroy(podOf(runs[1])))
	require.True(t, s.destroy(podOf(restarted)))
	next := withFiles("upgraded")
	l.awaitRan(s.awaitRunning(next))
	s.run("argo", "terminate", cancelled.GetName())
	s.fails(cancelled)
	l.open("upgraded")
	for _, run := range runs {
		s.succeeds(run)
	}
	used := s.clustersUsed(runs...)
	require.Len(t, used, 1)
	assert.NotEqual(t, used[0], s.succeeds(next).Cluster, "a cluster without the node agent takes no new step")
	for _, wf := range []*wfv1.Workflow{stored, restarted, next} {
		assert.Equal(t, "carried", s.readStored(pluginNodes(wf)[0], "out"))
	}
	require.NoError(t, fetching.Wait())
	assert.FileExists(t, filepath.Join(fetching.Dir, "out"))
	s.awaitGone(clusterStub(used[0]))
}
