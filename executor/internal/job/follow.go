package job

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/internal/verdict"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/kueue"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/submitter"
	"github.com/rayshare/rayshare/sharing"
)

// Find returns the attempt's job. It fails with ray.ErrNotFound if the job has not been
// submitted, and with an *result.End if it is lost and so cannot be running.
func (m *Manager) Find(ctx context.Context, a *Attempt) (ray.Job, error) {
	dashboard, err := m.Dashboard(ctx, a)
	// If the API server fails to give the token, Ray has not been asked. A refusal would last, so it counts.
	cutOff := err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err)
	var job ray.Job
	if err == nil {
		job, err = submitter.Find(ctx, dashboard, a.ObjectName(), a.Session)
	}
	if a.Lent && (errors.Is(err, ray.ErrNotFound) || a.Session == "" && errors.Is(err, submitter.ErrSessionChanged)) {
		// A loan lasts for as long as the session does, which is unknown once its record has been deleted.
		job, err = ray.Job{ID: a.ObjectName(), Status: ray.Running}, nil
	}
	answered := err == nil || errors.Is(err, ray.ErrNotFound) || errors.Is(err, submitter.ErrSessionChanged)
	a.Unreachable.Note(!answered && !cutOff, m.Now())
	newHead := err == nil && job.Status != ray.Succeeded && m.wakeNewHead(ctx, a, dashboard)
	switch {
	case err == nil && job.Metadata[submitter.FenceKey] != "":
		return job, result.EndAs(engine.Failed, "the step was ended before its job was submitted")
	case errors.Is(err, ray.ErrNotFound) && a.Seen:
		return job, result.EndAs(engine.Error, "somebody deleted job %s from cluster %s; it is not submitted again", a.ObjectName(),
			a.Cluster.Name)
	case errors.Is(err, ray.ErrNotFound), err == nil && job.Status != ray.Failed:
		return job, err
	case errors.Is(err, submitter.ErrSessionChanged) && a.Session == "":
		// The session was lost with the record, and the one that answers lacks the job.
		return job, ray.ErrNotFound
	case ray.IsUnauthorized(err):
		a.Ray = nil
	}
	// A job that fails while its cluster is torn down is not the one to blame.
	loss, lossErr := m.loss(ctx, a.Record)
	switch {
	case loss != "":
		return job, result.EndAs(engine.Error, "the job was lost: %s", loss)
	case newHead && job.ExitCode == nil && !verdict.OwnFault(job):
		return job, result.EndAs(engine.Error, "the job was lost: cluster %s has a new head, and Ray says: %s", a.Cluster.Name,
			verdict.Excerpt(job.Message))
	case err == nil:
		return job, lossErr
	case errors.Is(err, submitter.ErrSessionChanged):
		return job, result.EndAs(engine.Error, "the job was lost: the head of cluster %s restarted%s", a.Cluster.Name,
			m.restartCause(ctx, a.Record))
	case lossErr != nil && !apierrors.IsForbidden(lossErr):
		// If the API server does not answer either, it may well be we who are cut off.
		a.Unreachable.Note(false, m.Now())
	}
	return job, &result.Unreachable{Cause: err}
}

// loss says what has happened to the record's cluster that no job survives, or returns "".
func (m *Manager) loss(ctx context.Context, r *record.Record) (string, error) {
	cluster, err := sharing.Read(ctx, m.Client, *r.Cluster)
	switch {
	case errors.Is(err, sharing.ErrGone), err == nil && cluster.DeletionTimestamp != nil:
		return fmt.Sprintf("cluster %s was deleted", r.Cluster.Name), nil
	case err != nil:
		return "", err
	}
	// Kueue may have admitted the cluster again by now, so its Workload is asked first.
	if eviction, err := kueue.Eviction(ctx, m.Client, cluster, r.Bound); eviction != "" {
		return fmt.Sprintf("cluster %s was %s", cluster.Name, eviction), nil
	} else if err != nil {
		r.Logger(m.Log).Warn("could not read the cluster's Workload", "error", err)
	}
	if kuberay.Suspended(cluster) {
		return fmt.Sprintf("cluster %s was suspended", cluster.Name), nil
	}
	return m.Clusters.HeadLoss(ctx, cluster, r.HeadPod)
}

// restartCause says how the head's container last ended, if its pod tells.
func (m *Manager) restartCause(ctx context.Context, r *record.Record) string {
	var head corev1.Pod
	if r.HeadPod == "" || m.Client.Get(ctx, client.ObjectKey{Namespace: r.Run.Namespace, Name: r.HeadPod}, &head) != nil {
		return ""
	}
	for _, container := range head.Status.ContainerStatuses {
		if ended := container.LastTerminationState.Terminated; ended != nil && container.Name == head.Spec.Containers[0].Name {
			return fmt.Sprintf(" (%s, exit code %d)", ended.Reason, ended.ExitCode)
		}
	}
	return ""
}

// Observe stores what Ray has said of the job: that it has it, that it runs, or its verdict.
func (m *Manager) Observe(ctx context.Context, a *Attempt, job ray.Job) error {
	if job.Status.Ended() {
		return m.Conclude(ctx, a, job, true)
	}
	if a.Log != nil && a.Ray != nil {
		a.Log.Follow(context.WithoutCancel(ctx), *a.Ray, job)
	}
	running := job.Status == ray.Running
	if a.Seen && (!running || !a.Started.IsZero()) {
		return nil
	}
	return a.Save(ctx, m.Client, func(r *record.Record) {
		if r.State, r.Seen = record.Submitted, true; running {
			r.State, r.Started = record.Running, m.Now()
		}
	})
}

// LateWorkers returns a clause on what the workers of a submitted job wait for. It ends an early job's step
// if they never come, as that would have ended before a submission.
func (m *Manager) LateWorkers(ctx context.Context, a *Attempt) (string, error) {
	if a.OnExisting() {
		return "", nil
	}
	if !a.Early() {
		// Only a remark depends on this, so the cache will do.
		cluster, err := sharing.Read(ctx, m.Cached, *a.Cluster)
		if err != nil {
			return "", nil //nolint:nilerr // the job's own state says what has become of the cluster
		}
		if missing := raycluster.MissingWorkers(cluster); missing != "" {
			return "; " + missing, nil
		}
		return raycluster.RefusalClause(cluster), nil
	}
	late := a.Step.StartTimeout.Passed(a.StartingSince(), m.Now())
	cluster, err := m.Clusters.Get(ctx, *a.Cluster)
	if late && err == nil && sharing.Starting(cluster) {
		// The cache may be behind, and this stops a job.
		cluster, err = sharing.Read(ctx, m.Client, *a.Cluster)
	}
	if err != nil {
		return "", err
	}
	if !sharing.Starting(cluster) {
		return raycluster.RefusalClause(cluster), nil
	}
	switch err := m.Clusters.AwaitPods(ctx, cluster, false); {
	case !result.Is[*result.Wait](err):
		return "", err
	case late:
		return "", result.EndAs(engine.Error, "job %s was stopped, since its workers did not start within startTimeout (%s): %v",
			a.ObjectName(), a.Step.StartTimeout, err)
	default:
		return "; still " + err.Error(), nil
	}
}
