package executor

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// fenceKey marks, in its metadata, a job that only takes the place of the step's own.
	fenceKey = "rayshare.dev/fence"
	// placementTimeout is how long a pending job that asks for nothing gets to take a stop. The job that
	// would end it has to wait for the same head.
	placementTimeout = 10 * time.Second
	// lostPodTimeout is how long a deleted pod may overstay its grace period before its node counts as lost, and it as ended.
	lostPodTimeout = time.Minute
)

// beginStop stores why the step ends. That withdraws the submitter's order, and makes any handover
// that races with it fail.
func (s *site) beginStop(ctx context.Context, a *attempt, why verdict) error {
	if !a.active() {
		return nil
	}
	why.At = s.now()
	return a.save(ctx, s.Client, func(r *record) { r.Stopping = &why })
}

// stop returns nil once the record has a verdict, so that the job neither runs nor can start.
func (s *site) stop(ctx context.Context, a *attempt) error {
	if a.Verdict != nil {
		return nil
	}
	if a.HandedOver.IsZero() {
		return s.closeAsStopped(ctx, a)
	}
	job, err := s.lookUp(ctx, a)
	if err != nil && !a.Seen {
		// Submitters go first: a late one would start a job that nobody owns.
		if err := s.dismissSubmitter(ctx, a, err); err != nil {
			return err
		}
		job, err = s.lookUp(ctx, a)
	}
	switch {
	case errors.Is(err, rayjobs.ErrNotFound):
		return s.closeAsStopped(ctx, a)
	case is[*endError](err):
		if a.usesPod() {
			if err := closeRayJob(ctx, s.Client, a.rayJobStub()); err != nil {
				return err
			}
		}
		// If Ray has answered for the job, that has ended or never began.
		if job.Status == "" {
			if err := s.awaitTeardown(ctx, a); err != nil {
				return err
			}
		}
		return s.closeAsStopped(ctx, a)
	case err != nil:
		return err
	case job.Status.Ended():
		return s.conclude(ctx, a, job, false)
	}
	return s.stopJob(ctx, a, job)
}

func (s *site) stopJob(ctx context.Context, a *attempt, job rayjobs.Job) error {
	ray, err := s.dashboard(ctx, a)
	if err != nil {
		return err
	}
	if err := ray.Stop(ctx, job.ID); err != nil {
		return &silenceError{err}
	}
	// A pending job takes the stop only once its command has started, and asks for its resources until then.
	// What a stand-in's job asks for is unknown.
	if job.Status == rayjobs.Pending && (a.stored == nil || a.Step.pendingHint() != "" || s.now().Sub(a.Stopping.At) >= placementTimeout) {
		if err := ray.KillPending(ctx, job.ID); err != nil {
			return fmt.Errorf("ending job %s, which has not started: %w", job.ID, err)
		}
	}
	return poll(a.Stopping.At, "stopping job %s: %s", job.ID, a.Stopping.Message)
}

// awaitTeardown returns nil once a lost job's pods have ended. Until then it may still write what its retry does.
func (s *site) awaitTeardown(ctx context.Context, a *attempt) error {
	cluster, err := readCluster(ctx, s.Client, *a.Cluster)
	if err != nil && !errors.Is(err, sharing.ErrGone) {
		return err
	}
	allGo := err != nil || cluster.DeletionTimestamp != nil || ptr.Deref(cluster.Spec.Suspend, false)
	var pods corev1.PodList
	if err := s.Client.List(ctx, &pods, client.InNamespace(a.Cluster.Namespace), client.MatchingLabels{rayClusterLabel: a.Cluster.Name}); err != nil {
		return err
	}
	for i := range pods.Items {
		pod, deleted := &pods.Items[i], pods.Items[i].DeletionTimestamp
		owner := metav1.GetControllerOf(pod)
		goes := owner != nil && owner.UID == a.Cluster.UID && (allGo || deleted != nil && pod.Name == a.HeadPod)
		if goes && pod.Status.Phase == corev1.PodRunning && (deleted == nil || s.now().Sub(deleted.Time) < lostPodTimeout) {
			return waitFor("pod %s to end: %s", pod.Name, a.Stopping.Message)
		}
	}
	return nil
}

// dismissSubmitter returns nil once no submitter can start the job. lookUpErr is what Ray said of it.
func (s *site) dismissSubmitter(ctx context.Context, a *attempt, lookUpErr error) error {
	if a.usesPod() {
		if err := deleteRayJob(ctx, s.Client, a.rayJobStub()); err != nil {
			return err
		}
	}
	switch {
	case is[*endError](lookUpErr):
		return nil
	case !errors.Is(lookUpErr, rayjobs.ErrNotFound):
		return lookUpErr
	}
	// Even with no submitter in sight: its pod may be gone, and its request still on the way.
	return s.fence(ctx, a)
}

// fence takes the job's ID with a job that does nothing. Ray refuses a second job with an ID, so
// afterwards either the step's job exists and can be stopped, or it never will.
func (s *site) fence(ctx context.Context, a *attempt) error {
	ray, err := s.dashboard(ctx, a)
	if err != nil {
		return err
	}
	return ray.Submit(ctx, rayjobs.Submission{ID: a.name(), Entrypoint: "true", Metadata: map[string]string{fenceKey: "the step ended first"}})
}

func (s *site) closeAsStopped(ctx context.Context, a *attempt) error {
	return s.close(ctx, a, *a.Stopping, func(*record) {})
}

func (r *record) usesPod() bool { return r.Step.Submitter.Mode == SubmitFromPod }
