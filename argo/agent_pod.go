package argo

import (
	"context"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// makeWay removes the agent pod at once if it is being deleted under a workflow that goes on, so that Argo starts the next.
// Argo 3's agent ignores SIGTERM. So the pod would be Failed after its grace period, and if Argo saw that, it would error all steps.
func (p *Plugin) makeWay(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), maxRetry)
	defer cancel()
	var wf wfv1.Workflow
	if err := p.Options.Client.Get(ctx, p.Workflow, &wf); err != nil || wf.Status.Fulfilled() {
		return client.IgnoreNotFound(err)
	}
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: wf.Namespace, Name: wf.NodeID("agent") + "-agent"}}
	if err := p.Options.Client.Get(ctx, client.ObjectKeyFromObject(pod), pod); err != nil || pod.DeletionTimestamp == nil {
		return client.IgnoreNotFound(err)
	}
	return client.IgnoreNotFound(p.Options.Client.Delete(ctx, pod, client.GracePeriodSeconds(0), client.Preconditions{UID: &pod.UID}))
}
