package executor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/submitter"
)

const (
	logPoll = time.Second
	// reasonPoll is longer, since finding out what a step waits for may list the namespace's warning Events.
	reasonPoll = 5 * time.Second
)

// LogPrinter prints jobs' logs from the best source that is left: Ray, the submitter's own log, or
// the end of it in the step's record.
type LogPrinter struct {
	Options Options
	// Follow waits for a job to start, and prints until it ends.
	Follow bool
	Out    io.Writer
	// Say is told what the step waits for, and where the log comes from.
	Say func(string)
	// OpenContainerLog returns what kubectl logs would.
	OpenContainerLog func(ctx context.Context, namespace string, container Container, follow bool) (io.ReadCloser, error)
}

// Print prints the log of one step.
func (p LogPrinter) Print(ctx context.Context, step StoredStep) error {
	s, a := newSite(p.Options), &attempt{log: submitter.NewLog(p.Out)}
	defer a.log.Close()
	sayReason := p.reasonTeller()
	for following := false; ; {
		current, err := readRecord(ctx, s.Client, step.Run.Namespace, step.Holder)
		switch {
		case current != nil:
			a.record = current
			step, _ = ReadStep(current.stored)
		case following:
		case err != nil:
			return fmt.Errorf("the step's record cannot be read: %w", err)
		default:
			a.record = standInFor(step)
		}
		job, err := rayjobs.Job{}, rayjobs.ErrNotFound
		if !a.HandedOver.IsZero() {
			job, err = s.lookUp(ctx, a)
		}
		waiting := errors.Is(err, rayjobs.ErrNotFound) || err == nil && job.DriverNode == ""
		switch {
		case waiting && a.stored == nil:
			p.Say("there is no log: the step's record is gone, and Ray has not started its job")
			return nil
		case waiting && a.Verdict != nil:
			p.Say("there is no log, since the job never started: " + a.Verdict.Message)
			return nil
		case waiting:
			if sayReason(ctx, step); !p.Follow {
				return nil
			}
		case following && is[*silenceError](err):
		case err != nil && following:
			return fmt.Errorf("the log ends here: %w", err)
		case err != nil:
			return p.printCopy(ctx, s, a.record)
		default:
			if !following {
				p.Say("the log is read from cluster " + a.Cluster.Name)
			}
			if following = true; job.Status.Ended() || !p.Follow {
				return p.finish(ctx, s, a, job)
			}
			a.log.Follow(ctx, *a.ray, job)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(logPoll):
		}
	}
}

// reasonTeller returns a function that says what a step waits for, if that has changed.
func (p LogPrinter) reasonTeller() func(context.Context, StoredStep) {
	var said string
	var asked time.Time
	return func(ctx context.Context, step StoredStep) {
		if time.Since(asked) < reasonPoll {
			return
		}
		asked = time.Now()
		if reason := NewWaitReasons(p.Options).OfStep(ctx, step); reason != said && ctx.Err() == nil {
			said = reason
			p.Say("the job has not started: " + reason)
		}
	}
}

// standInFor leads to the job of a step whose record is gone, as that of a run from a terminal is once it has ended.
func standInFor(step StoredStep) *record {
	r := &record{Run: step.Run, Holder: step.Holder, StepName: step.Name}
	if r.Step.applyDefaults(); step.Cluster.UID != "" {
		r.Cluster, r.HandedOver = &step.Cluster, step.Created
	}
	return r
}

func (p LogPrinter) finish(ctx context.Context, s site, a *attempt, job rayjobs.Job) error {
	err := a.log.Finish(ctx, *a.ray, job)
	if err != nil && !a.log.Started() {
		// The log was on a worker that has gone since.
		return p.printCopy(ctx, s, a.record)
	}
	return err
}

// printCopy prints a log that Ray can no longer give.
func (p LogPrinter) printCopy(ctx context.Context, s site, r *record) error {
	if container := submitterOf(ctx, s.Client, r); container != nil {
		// Any failure means that the pod or its log is gone, or not ours to read.
		if log, err := p.OpenContainerLog(ctx, r.Run.Namespace, *container, p.Follow); err == nil {
			defer log.Close()
			p.Say("Ray no longer gives the log; this is the submitter's, from pod " + container.Pod)
			_, err = io.Copy(p.Out, log)
			return err
		}
	}
	if r.stored == nil {
		return errors.New("neither Ray nor a submitter has the log, and the step's record is gone")
	}
	if r.logTail == "" {
		return errors.New("neither Ray nor a submitter has the log, and the step's record has no copy")
	}
	p.Say(fmt.Sprintf("neither Ray nor a submitter has the log; this is the record's copy of its last %d KiB", maxLogTail>>10))
	_, err := io.WriteString(p.Out, r.logTail)
	return err
}

// submitterOf returns the container that has printed the job's log, or nil. Of several pods, the last
// has printed it from the top.
func submitterOf(ctx context.Context, reader client.Reader, r *record) *Container {
	container := r.SubmitterContainer
	pods, _ := submitterPods(ctx, reader, r)
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for i := range pods {
		if pods[i].Status.Phase != corev1.PodPending {
			container = &Container{Pod: pods[i].Name, Name: pods[i].Spec.Containers[0].Name}
		}
	}
	return container
}
