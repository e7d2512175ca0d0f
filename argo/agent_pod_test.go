package argo

import (
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/testenv"
)

func TestEndingPluginRemovesOnlyAnEvictedPodOfAWorkflowThatGoesOn(t *testing.T) {
	for name, c := range map[string]struct {
		deleted, gone bool
		phase         wfv1.WorkflowPhase
	}{
		"it is evicted":              {deleted: true, phase: wfv1.WorkflowRunning, gone: true},
		"only the container is":      {phase: wfv1.WorkflowRunning},
		"the workflow has completed": {deleted: true, phase: wfv1.WorkflowSucceeded},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAgent(t, map[string]wfv1.Template{"a": pluginTemplate(inlineStep)})
			// A pod without a node has no grace period.
			pod := &corev1.Pod{
				ObjectMeta: metav1.ObjectMeta{Namespace: a.wf.Namespace, Name: "train-1340600742-agent"},
				Spec:       corev1.PodSpec{NodeName: "node", Containers: []corev1.Container{{Name: "main", Image: "argoexec"}}},
			}
			require.NoError(t, testenv.API.Create(t.Context(), pod))
			stop := a.start()
			a.await("a", wfv1.NodePending, "waiting for KubeRay")
			a.editWorkflow(func(wf *wfv1.Workflow) { wf.Status.Phase = c.phase })
			if c.deleted {
				require.NoError(t, testenv.API.Delete(t.Context(), pod))
			}
			stop()
			err := testenv.API.Get(t.Context(), client.ObjectKeyFromObject(pod), pod)
			assert.Equal(t, c.gone, apierrors.IsNotFound(err), "%v", err)
		})
	}
}
