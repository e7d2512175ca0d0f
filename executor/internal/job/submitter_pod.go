package job

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/internal/submitterpod"
	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/submitter"
)

// submitFromPod creates the step's RayJob, and says what holds its submitter up.
func (m *Manager) submitFromPod(ctx context.Context, a *Attempt) error {
	rayJob := &rayv1.RayJob{}
	err := m.Cached.Get(ctx, a.ObjectKey(), rayJob)
	if apierrors.IsNotFound(err) {
		if rayJob, err = submitterpod.NewRayJob(ctx, m.Clusters, a.Record); err != nil {
			return err
		}
		err = client.IgnoreAlreadyExists(m.Client.Create(ctx, rayJob))
	}
	if err != nil {
		return fmt.Errorf("creating the submitter: %w", err)
	}
	pods, err := submitterpod.List(ctx, m.Cached, a.Record)
	if err != nil {
		return err
	}
	if report, found := submitterpod.Report(pods); found && report.Unsent && report.Invalid {
		return result.EndAs(engine.Failed, "%s", report.Problem)
	} else if found && report.Unsent {
		return result.EndAs(engine.Error, "%s", report.Problem)
	}
	for i := range pods {
		for _, container := range pods[i].Status.ContainerStatuses {
			if exited := container.State.Terminated; exited != nil && exited.ExitCode == submitter.ExitRejected {
				return result.EndAs(engine.Failed, "%s", strings.TrimSpace(exited.Message))
			}
		}
	}
	// Without the token, KubeRay gives up asking Ray after five minutes, which says nothing about the submitter.
	blind := a.HiddenFromKubeRay && rayJob.Status.Reason == rayv1.JobStatusCheckTimeoutExceeded
	switch status := rayJob.Status; {
	case status.JobDeploymentStatus == rayv1.JobDeploymentStatusFailed && !blind,
		status.JobDeploymentStatus == rayv1.JobDeploymentStatusValidationFailed:
		return result.EndAs(engine.Error, "the submitter failed before Ray had the job: %s",
			cmp.Or(submitterpod.Trouble(ctx, m.Clusters, pods), status.Message))
	case submitterpod.Count(pods, corev1.PodRunning) > 0 && a.Artifacts != nil && len(artifact.Copied(a.Artifacts.Inputs)) > 0:
		return m.moving(a, a.Bound, m.nodeStatus(ctx, a).Progress,
			"waiting for the submitter to send the input artifacts to cluster "+a.Cluster.Name)
	}
	return submitterpod.Await(ctx, m.Clusters, rayJob, pods, a.Bound)
}

// closeHiddenRayJob keeps KubeRay from asking about the job for as long as the cluster lives. If it fails, that is all the harm.
func (m *Manager) closeHiddenRayJob(ctx context.Context, a *Attempt) {
	if a.HiddenFromKubeRay && a.UsesPod() {
		if err := submitterpod.CloseRayJob(ctx, m.Client, submitterpod.RayJobStub(a.Record)); err != nil {
			a.Logger(m.Log).Warn("could not close the RayJob", "error", err)
		}
	}
}
