package executor

import (
	"context"
	"errors"
	"fmt"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/lib/queueing"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/submitter"
	"github.com/rayshare/rayshare/sharing"
)

// lookUp returns the attempt's job. It fails with rayjobs.ErrNotFound if the job has not been
// submitted, and with an *endError if it is lost and so cannot be running.
func (s *site) lookUp(ctx context.Context, a *attempt) (rayjobs.Job, error) {
	ray, err := s.dashboard(ctx, a)
	// If the API server fails to give the token, Ray has not been asked. A refusal would last, so it counts.
	cutOff := err != nil && !apierrors.IsForbidden(err) && !apierrors.IsNotFound(err)
	var job rayjobs.Job
	if err == nil {
		job, err = submitter.Find(ctx, ray, a.name(), a.Session)
	}
	answered := err == nil || errors.Is(err, rayjobs.ErrNotFound) || errors.Is(err, submitter.ErrSessionChanged)
	a.silence.note(!answered && !cutOff, s.now())
	switch {
	case err == nil && job.Metadata[fenceKey] != "":
		return job, end(Failed, "the step was ended before its job was submitted")
	case errors.Is(err, rayjobs.ErrNotFound) && a.Seen:
		return job, end(Error, "somebody deleted job %s from cluster %s; it is not submitted again", a.name(), a.Cluster.Name)
	case errors.Is(err, rayjobs.ErrNotFound), err == nil && job.Status != rayjobs.Failed:
		return job, err
	case errors.Is(err, submitter.ErrSessionChanged) && a.Session == "":
		// The session was lost with the record, and the one that answers lacks the job.
		return job, rayjobs.ErrNotFound
	case rayjobs.IsUnauthorized(err):
		a.ray = nil
	}
	// A job that fails while its cluster is torn down is not the one to blame.
	loss, lossErr := s.loss(ctx, a.record)
	switch {
	case loss != "":
		return job, end(Error, "the job was lost: %s", loss)
	case err == nil:
		return job, lossErr
	case errors.Is(err, submitter.ErrSessionChanged):
		return job, end(Error, "the job was lost: the head of cluster %s restarted%s", a.Cluster.Name, s.restartCause(ctx, a.record))
	case lossErr != nil && !apierrors.IsForbidden(lossErr):
		// If the API server does not answer either, it may well be we who are cut off.
		a.silence.note(false, s.now())
	}
	return job, &silenceError{err}
}

// loss says what has happened to the record's cluster that no job survives, or returns "".
func (s *site) loss(ctx context.Context, r *record) (string, error) {
	cluster, err := readCluster(ctx, s.Client, *r.Cluster)
	switch {
	case errors.Is(err, sharing.ErrGone), err == nil && cluster.DeletionTimestamp != nil:
		return fmt.Sprintf("cluster %s was deleted", r.Cluster.Name), nil
	case err != nil:
		return "", err
	}
	// Kueue may have admitted the cluster again by now, so its Workload is asked first.
	if eviction, err := queueing.Eviction(ctx, s.Client, cluster, r.HandedOver); eviction != "" {
		return fmt.Sprintf("cluster %s was %s", cluster.Name, eviction), nil
	} else if err != nil {
		s.logFor(r).Warn("could not read the cluster's Workload", "error", err)
	}
	if ptr.Deref(cluster.Spec.Suspend, false) {
		return fmt.Sprintf("cluster %s was suspended", cluster.Name), nil
	}
	return s.headLoss(ctx, cluster, r.HeadPod)
}

// headLoss says what has become of a head pod that has taken its jobs with it, or returns "".
func (s *site) headLoss(ctx context.Context, cluster *rayv1.RayCluster, pod string) (string, error) {
	// With fault tolerance a job can outlive its head, and only Ray can tell.
	if pod == "" || cluster.Spec.GcsFaultToleranceOptions != nil {
		return "", nil
	}
	var head corev1.Pod
	err := s.Client.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: pod}, &head)
	if !apierrors.IsNotFound(err) && (err != nil || head.DeletionTimestamp == nil && head.Status.Phase != corev1.PodFailed) {
		return "", err
	}
	loss := fmt.Sprintf("the head pod %s of cluster %s was deleted or evicted", pod, cluster.Name)
	if head.Status.Reason != "" {
		loss += " (" + reasonText(head.Status.Reason, head.Status.Message) + ")"
	}
	return loss, nil
}

// restartCause says how the head's container last ended, if its pod tells.
func (s *site) restartCause(ctx context.Context, r *record) string {
	var head corev1.Pod
	if r.HeadPod == "" || s.Client.Get(ctx, client.ObjectKey{Namespace: r.Run.Namespace, Name: r.HeadPod}, &head) != nil {
		return ""
	}
	for _, container := range head.Status.ContainerStatuses {
		if ended := container.LastTerminationState.Terminated; ended != nil && container.Name == head.Spec.Containers[0].Name {
			return fmt.Sprintf(" (%s, exit code %d)", ended.Reason, ended.ExitCode)
		}
	}
	return ""
}

// follow returns nil once the record has the job's verdict.
func (e *Executor) follow(ctx context.Context, a *attempt, job rayjobs.Job) error {
	if job.Status.Ended() {
		return e.conclude(ctx, a, job, true)
	}
	if a.log != nil && a.ray != nil {
		a.log.Follow(context.WithoutCancel(ctx), *a.ray, job)
	}
	if running := job.Status == rayjobs.Running; !a.Seen || running && a.Started.IsZero() {
		err := a.save(ctx, e.Client, func(r *record) {
			if r.Seen = true; running {
				r.Started = e.now()
			}
		})
		if err != nil {
			return err
		}
	}
	workers, err := e.lateWorkers(ctx, a)
	if err != nil {
		return err
	}
	if job.Status == rayjobs.Pending {
		return poll(a.HandedOver, "waiting for Ray to start job %s on cluster %s%s%s", a.name(), a.Cluster.Name, a.Step.pendingHint(), workers)
	}
	if a.Step.JobTimeout.passed(a.Started, e.now()) {
		return end(Failed, "job %s ran longer than jobTimeout (%s) and was stopped", a.name(), a.Step.JobTimeout)
	}
	return poll(a.Started, "job %s is running on cluster %s%s", a.name(), a.Cluster.Name, workers)
}

// pendingHint names what Ray may be waiting for; Ray itself does not say.
func (s *Spec) pendingHint() string {
	var causes []string
	if d := s.Driver; d.CPUs > 0 || d.GPUs > 0 || d.Memory != nil || len(d.CustomResources) > 0 {
		causes = append(causes, "a node with the resources under driver free")
	}
	if r := s.RuntimeEnv; len(r.Pip)+len(r.UV)+len(r.Conda)+len(r.WorkingDir)+len(r.PyModules)+len(r.ImageURI) > 0 {
		causes = append(causes, "its runtimeEnv set up")
	}
	if len(causes) == 0 {
		return ""
	}
	return ": it needs " + strings.Join(causes, ", and ")
}
