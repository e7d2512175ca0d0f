package executor

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rayshare/rayshare/internal/rayjobs"
)

const (
	// fenceKey marks, in its metadata, a job that only takes the place of the step's own.
	fenceKey = "rayshare.dev/fence"
	// submitterPatience is how long a submitter pod that has not started gets to go, before it is fenced off.
	submitterPatience = 20 * time.Second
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
	reached, err := ray.Stop(ctx, job.ID)
	if err != nil {
		return &silenceError{err}
	}
	if job.Status == rayjobs.Running || !reached {
		return poll(a.Stopping.At, "stopping job %s: %s", job.ID, a.Stopping.Message)
	}
	// A pending job takes the stop once it is placed, which may be never. It has no log to keep.
	if a.usesPod() {
		if err := deleteRayJob(ctx, s.Client, a.rayJobStub()); err != nil {
			return err
		}
	}
	return s.closeAsStopped(ctx, a)
}

// dismissSubmitter returns nil once no submitter can start the job. lookUpErr is what Ray said of it.
func (s *site) dismissSubmitter(ctx context.Context, a *attempt, lookUpErr error) error {
	// An inline submitter may be anywhere between the handover and Ray's answer.
	// Without the session, the record is a guess, and so is its kind of submitter.
	mayBeSubmitting := !a.usesPod() || a.Session == ""
	if a.usesPod() {
		pods, err := submitterPods(ctx, s.Client, a.record)
		if err != nil {
			return err
		}
		if err := deleteRayJob(ctx, s.Client, a.rayJobStub()); err != nil {
			return err
		}
		// A pod that is created from now on finds no order.
		mayBeSubmitting = mayBeSubmitting || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
		starting := slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodPending })
		// A pod on a lost node never goes.
		mayBeSubmitting = mayBeSubmitting || starting && s.now().Sub(a.Stopping.At) >= submitterPatience
		if starting && !mayBeSubmitting && !is[*endError](lookUpErr) {
			return poll(a.Stopping.At, "waiting for the submitter pod to go: %s", a.Stopping.Message)
		}
	}
	switch {
	case !mayBeSubmitting || is[*endError](lookUpErr):
		return nil
	case !errors.Is(lookUpErr, rayjobs.ErrNotFound):
		return lookUpErr
	}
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
