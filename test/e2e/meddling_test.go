//go:build e2e

package e2e

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

func TestSoakSomebodyDeletesTheCluster(t *testing.T) {
	s := parallel(t)
	st := s.stage(running, s.pool, bothEngines, ownHead...)
	s.run("kubectl", "delete", "raycluster", st.cluster.Name)
	st.checkLoss(running, "the job was lost: cluster "+st.cluster.Name+" was deleted")
}

func TestSoakSomebodyDeletesTheRayJob(t *testing.T) {
	s := parallel(t)
	st := s.stage(running, commonPool, []string{"Argo, pod", "Tekton, sidecar"})
	for _, run := range st.named {
		s.run("kubectl", "delete", "rayjob", s.records(run)[0].Job)
		assert.Contains(t, s.fails(run), "was stopped by somebody else, on Ray or by deleting its RayJob")
	}
}

func TestSomebodyDeletesTheRecord(t *testing.T) {
	s := parallel(t)
	st := s.stage(running, commonPool, []string{"Argo, inline: the plugin", "Tekton, StepAction: nothing of its"})
	for _, run := range st.named {
		s.run("kubectl", "delete", "configmap", s.records(run)[0].Job)
	}
	st.killOwn()
	st.checkRecovery()
}

func TestSoakUnreadableLocksKeepTheirCluster(t *testing.T) {
	s := alone(t)
	st := s.stage(running, s.pool, bothEngines, ownHead...)
	annotate := func(change string) {
		s.run("kubectl", "annotate", "--overwrite", "raycluster", st.cluster.Name, "lock.rayshare.dev/"+change)
	}
	for _, run := range st.named {
		annotate(strings.TrimPrefix(s.records(run)[0].Job, "rayshare-") + "=garbage")
	}
	s.awaitLocks(st.cluster, "the holders have written their locks again",
		func(c *assert.CollectT, locks []sharing.Lock, _ []error) { assert.Len(c, locks, 2) })
	annotate("newer=" + `{"version": 99}`)
	annotate("other=garbage")
	st.checkRecovery()
	for lock, problem := range map[string]string{"newer": "format version 99 is newer than this rayshare", "other": "not a lock"} {
		report, _ := s.finish(s.command("rayshare", "sweep"), 1)
		assert.Contains(t, report, problem)
		annotate(lock + "-")
	}
}

func TestSoakSomebodyDeletesTheNamespace(t *testing.T) {
	doomed, other := alone(t).inNewNamespace(), alone(t).inNewNamespace()
	installed := other.install(chartInTheCheckout, "namespaces={"+doomed.namespace+","+other.namespace+"}")
	doomed.stage(running, doomed.pool, bothEngines, ownHead...)
	doomed.runs = nil
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: doomed.namespace}}
	require.NoError(t, api.Get(t.Context(), client.ObjectKeyFromObject(namespace), namespace))
	require.NoError(t, api.Delete(t.Context(), namespace))
	doomed.awaitGone(namespace)

	// A new controller cannot watch that namespace, and still serves the other.
	require.True(t, other.destroy(installed.controller()))
	run := argoInline(other, "", "entrypoint: echo", "startTimeout: 3s", unschedulable)
	other.ends(run)
}
