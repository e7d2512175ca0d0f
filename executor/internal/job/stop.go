package job

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/internal/loan"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/internal/submitterpod"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/submitter"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// PlacementTimeout is how long a pending job that asks for nothing gets to take a stop. The job that
	// would end it has to wait for the same head.
	PlacementTimeout = 10 * time.Second
	// lostPodTimeout is how long a deleted pod may overstay its grace period before its node counts as lost, and it as ended.
	lostPodTimeout = time.Minute
)

// BeginStop stores why the step ends. That withdraws the submission from the submitter pod, and makes any binding
// that races with it fail.
func (m *Manager) BeginStop(ctx context.Context, a *Attempt, why result.Verdict) error {
	if !a.Active() {
		return nil
	}
	why.At = m.Now()
	return a.Save(ctx, m.Client, func(r *record.Record) { r.State, r.Stopping = record.Stopping, &why })
}

// Stop returns nil once the job neither runs nor can start. The record then has its verdict, or files to store first.
func (m *Manager) Stop(ctx context.Context, a *Attempt) error {
	if a.Verdict != nil {
		return nil
	}
	if a.Bound.IsZero() {
		return m.closeAsStopped(ctx, a)
	}
	if a.Storing != nil {
		return m.stopStoring(ctx, a)
	}
	job, err := m.Find(ctx, a)
	if err != nil && !a.Seen {
		// Submitters go first: a late one would start a job that nobody owns.
		if err := m.dismissSubmitter(ctx, a, err); err != nil {
			return err
		}
		job, err = m.Find(ctx, a)
	}
	switch {
	case errors.Is(err, ray.ErrNotFound):
		return m.closeAsStopped(ctx, a)
	case result.Is[*result.End](err):
		if a.UsesPod() {
			if err := submitterpod.CloseRayJob(ctx, m.Client, submitterpod.RayJobStub(a.Record)); err != nil {
				return err
			}
		}
		// If Ray has answered for the job, that has ended or never began.
		if job.Status == "" {
			if err := m.awaitTeardown(ctx, a); err != nil {
				return err
			}
		}
		return m.closeAsStopped(ctx, a)
	case err != nil:
		return err
	case job.Status.Ended():
		return m.Conclude(ctx, a, job, false)
	}
	return m.stopJob(ctx, a, job)
}

func (m *Manager) stopJob(ctx context.Context, a *Attempt, job ray.Job) error {
	dashboard, err := m.Dashboard(ctx, a)
	if err != nil {
		return err
	}
	if a.Lent {
		if err := loan.TakeBack(ctx, m.Clusters, dashboard, a.Record); err != nil {
			return err
		}
		return m.closeAsStopped(ctx, a)
	}
	m.announceStop(ctx, a)
	if err := dashboard.Stop(ctx, job.ID); err != nil {
		return &result.Unreachable{Cause: err}
	}
	// A pending job takes the stop only once its command has started, and asks for its resources until then.
	// What a stand-in's job asks for is unknown.
	if job.Status == ray.Pending && (a.Stored == nil || a.Step.PendingHint() != "" || m.Now().Sub(a.Stopping.At) >= PlacementTimeout) {
		if err := dashboard.KillPending(ctx, job.ID); err != nil {
			return fmt.Errorf("ending job %s, which has not started: %w", job.ID, err)
		}
	}
	if job.Status == ray.Running && a.Step.Grace() > 0 && !a.StopOverdue(m.Now()) {
		return &GraceError{result.Poll(a.Stopping.At, "stopping job %s, which has %s to end (stopGracePeriod): %s", job.ID,
			a.Step.StopGracePeriod, a.Stopping.Message)}
	}
	return result.Poll(a.Stopping.At, "stopping job %s: %s", job.ID, a.Stopping.Message)
}

// GraceError is a wait for a job that is within its stopGracePeriod. Nobody gives that up.
type GraceError struct{ error }

func (e *GraceError) Unwrap() error { return e.error }

// awaitTeardown returns nil once a lost job's pods have ended. Until then it may still write what its retry does.
func (m *Manager) awaitTeardown(ctx context.Context, a *Attempt) error {
	cluster, err := sharing.Read(ctx, m.Client, *a.Cluster)
	if err != nil && !errors.Is(err, sharing.ErrGone) {
		return err
	}
	allGo := err != nil || kuberay.LosesPods(cluster)
	var pods corev1.PodList
	if err := m.Client.List(ctx, &pods, client.InNamespace(a.Cluster.Namespace),
		client.MatchingLabels{kuberay.NameLabel: a.Cluster.Name}); err != nil {
		return err
	}
	for i := range pods.Items {
		pod, deleted := &pods.Items[i], pods.Items[i].DeletionTimestamp
		owner := metav1.GetControllerOf(pod)
		goes := owner != nil && owner.UID == a.Cluster.UID && (allGo || deleted != nil && pod.Name == a.HeadPod)
		if goes && pod.Status.Phase == corev1.PodRunning && (deleted == nil || m.Now().Sub(deleted.Time) < lostPodTimeout) {
			return result.WaitFor("pod %s to end: %s", pod.Name, a.Stopping.Message)
		}
	}
	return nil
}

// dismissSubmitter returns nil once no submitter can start the job. lookUpErr is what Ray said of it.
func (m *Manager) dismissSubmitter(ctx context.Context, a *Attempt, lookUpErr error) error {
	if a.UsesPod() {
		if err := submitterpod.DeleteRayJob(ctx, m.Client, submitterpod.RayJobStub(a.Record)); err != nil {
			return err
		}
	}
	switch {
	case result.Is[*result.End](lookUpErr):
		return nil
	case !errors.Is(lookUpErr, ray.ErrNotFound):
		return lookUpErr
	}
	// Even with no submitter in sight: its pod may be gone, and its request still on the way.
	return m.fence(ctx, a)
}

// fence takes the job's ID with a job that does nothing. Ray refuses a second job with an ID, so
// afterwards either the step's job exists and can be stopped, or it never will.
func (m *Manager) fence(ctx context.Context, a *Attempt) error {
	dashboard, err := m.Dashboard(ctx, a)
	if err != nil {
		return err
	}
	return dashboard.Submit(ctx,
		ray.Submission{ID: a.ObjectName(), Entrypoint: "true", Metadata: map[string]string{submitter.FenceKey: "the step ended first"}})
}

func (m *Manager) closeAsStopped(ctx context.Context, a *Attempt) error {
	return m.Close(ctx, a, *a.Stopping, nil)
}
