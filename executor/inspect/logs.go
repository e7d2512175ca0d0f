package inspect

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/internal/submitterpod"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/submitter"
)

const (
	logPoll = time.Second
	// reasonPoll is longer, since finding out what a step waits for may list the namespace's warning Events.
	reasonPoll = 5 * time.Second
)

// LogPrinter prints jobs' logs from the best source that is left: Ray, the submitter's own log, or
// the end of it in the step's record.
type LogPrinter struct {
	Options engine.Options
	// Follow waits for a job to start, and prints until it ends.
	Follow bool
	Out    io.Writer
	// Say is told what the step waits for, and where the log comes from.
	Say func(string)
	// OpenContainerLog returns what kubectl logs would.
	OpenContainerLog func(ctx context.Context, namespace string, container engine.Container, follow bool) (io.ReadCloser, error)
}

// Print prints the log of one step.
func (p LogPrinter) Print(ctx context.Context, step StoredStep) error {
	jobs, a := job.NewManager(&p.Options), &job.Attempt{Log: submitter.NewLog(p.Out)}
	defer a.Log.Close()
	sayReason := p.reasonTeller()
	for following := false; ; {
		current, err := record.Read(ctx, p.Options.Client, step.Run.Namespace, step.Holder)
		switch {
		case current != nil:
			a.Record = current
			step, _ = ReadStep(current.Stored)
		case following:
		case err != nil:
			return fmt.Errorf("the step's record cannot be read: %w", err)
		default:
			a.Record = standInFor(step)
		}
		if a.Lent {
			p.Say("there is no log, since the step has lent its cluster to a command")
			return nil
		}
		found, err := ray.Job{}, ray.ErrNotFound
		if !a.Bound.IsZero() {
			found, err = jobs.Find(ctx, a)
		}
		waiting := errors.Is(err, ray.ErrNotFound) || err == nil && found.DriverNode == ""
		switch {
		case waiting && a.Stored == nil:
			p.Say("there is no log: the step's record is gone, and Ray has not started its job")
			return nil
		case waiting && a.Verdict != nil:
			p.Say("there is no log, since the job never started: " + a.Verdict.Message)
			return nil
		case waiting:
			if sayReason(ctx, step); !p.Follow {
				return nil
			}
		case following && result.Is[*result.Unreachable](err):
		case err != nil && following:
			return fmt.Errorf("the log ends here: %w", err)
		case err != nil:
			return p.printCopy(ctx, a.Record)
		default:
			if !following {
				p.Say("the log is read from cluster " + a.Cluster.Name)
			}
			if following = true; found.Status.Ended() || !p.Follow {
				return p.finish(ctx, a, found)
			}
			a.Log.Follow(ctx, *a.Ray, found)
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
func standInFor(step StoredStep) *record.Record {
	r := &record.Record{Request: record.Request{Run: step.Run, Holder: step.Holder, StepName: step.Name}}
	if r.Step.ApplyDefaults(); step.Cluster.UID != "" {
		r.Cluster, r.Bound = &step.Cluster, step.Created
	}
	return r
}

func (p LogPrinter) finish(ctx context.Context, a *job.Attempt, found ray.Job) error {
	err := a.Log.Finish(ctx, *a.Ray, found)
	if err != nil && !a.Log.Started() {
		// The log was on a worker that has gone since.
		return p.printCopy(ctx, a.Record)
	}
	return err
}

// printCopy prints a log that Ray can no longer give.
func (p LogPrinter) printCopy(ctx context.Context, r *record.Record) error {
	if container := submitterOf(ctx, p.Options.Client, r); container != nil {
		// Any failure means that the pod or its log is gone, or not ours to read.
		if log, err := p.OpenContainerLog(ctx, r.Run.Namespace, *container, p.Follow); err == nil {
			defer log.Close()
			p.Say("Ray no longer gives the log; this is the submitter's, from pod " + container.Pod)
			_, err = io.Copy(p.Out, log)
			return err
		}
	}
	if r.Stored == nil {
		return errors.New("neither Ray nor a submitter has the log, and the step's record is gone")
	}
	if r.LogTail == "" {
		return errors.New("neither Ray nor a submitter has the log, and the step's record has no copy")
	}
	p.Say(fmt.Sprintf("neither Ray nor a submitter has the log; this is the record's copy of its last %d KiB", record.MaxLogTail>>10))
	_, err := io.WriteString(p.Out, r.LogTail)
	return err
}

// submitterOf returns the container that has printed the job's log, or nil. Of several pods, the last
// has printed it from the top.
func submitterOf(ctx context.Context, reader client.Reader, r *record.Record) *engine.Container {
	container := r.SubmitterContainer
	pods, _ := submitterpod.List(ctx, reader, r)
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	for i := range pods {
		if pods[i].Status.Phase != corev1.PodPending {
			container = &engine.Container{Pod: pods[i].Name, Name: pods[i].Spec.Containers[0].Name}
		}
	}
	return container
}
