package executor

import (
	"cmp"
	"context"
	"errors"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

// handlers has the work of each state. A handler returns nil once the record is in another state, a *result.Wait
// if the step has to wait, and a *result.End if it has to end. After any other error it is called again.
var handlers = map[record.State]func(*Executor, context.Context, *pass) error{
	record.Queued:    (*Executor).queued,
	record.Locked:    (*Executor).locked,
	record.Bound:     (*Executor).bound,
	record.Submitted: (*Executor).submitted,
	record.Running:   (*Executor).running,
	record.Storing:   (*Executor).storing,
	record.Stopping:  (*Executor).stopping,
	record.Done:      (*Executor).done,
}

// pass is one walk through the states. It holds what has been asked already, so that no handler asks again.
type pass struct {
	*attempt
	head     ray.Version
	askedRay bool
	job      ray.Job
}

// reconcile calls the handler of each state that the step gets to. It returns nil once the step is done.
func (e *Executor) reconcile(ctx context.Context, a *attempt, step engine.Step) error {
	if err := e.open(ctx, a, step); err != nil {
		return err
	}
	e.heartbeat(ctx, a)
	a.RayCluster = nil
	for p := (&pass{attempt: a}); ; {
		state, active := a.State, a.Active()
		var err error
		if a.Storing != nil && a.Storing.At.Sub(a.Created) >= step.Timeout {
			// The job was stopped for this timeout, and what it has left is still to be stored.
			step.Timeout = 0
		}
		if active {
			err = cutOff(step, a.Created, e.Now())
		}
		if err == nil {
			err = handlers[state](e, ctx, p)
		}
		if err != nil && active {
			err = e.stopIfHopeless(ctx, a, err)
		}
		if err != nil || state == record.Done {
			return err
		}
	}
}

// queued gets the step a cluster, and its lock on it.
func (e *Executor) queued(ctx context.Context, p *pass) (err error) {
	if err := e.awaitPredecessors(ctx, p.attempt); err != nil {
		return err
	}
	p.RayCluster, err = e.lock(ctx, p.attempt)
	return err
}

// locked waits for the cluster to be ready, and binds the step to it. Until then, a cluster that goes away or
// is found broken is simply replaced.
func (e *Executor) locked(ctx context.Context, p *pass) (err error) {
	if err := e.awaitPredecessors(ctx, p.attempt); err != nil {
		return err
	}
	if p.RayCluster == nil {
		if p.RayCluster, err = e.lockedCluster(ctx, p.attempt); p.RayCluster == nil || err != nil {
			return err
		}
	}
	if outdated := raycluster.Outdated(p.RayCluster); outdated != "" {
		return e.replace(ctx, p, sharing.RetiredBroken, outdated)
	}
	if p.RayCluster, err = e.clusters.Pool.RestoreWorkers(ctx, p.RayCluster); err != nil {
		return err
	}
	if !sharing.Started(p.RayCluster) && p.supplied != p.RayCluster.UID {
		if err := e.clusters.SupplyClaim(ctx, p.RayCluster); err != nil {
			return err
		}
		p.supplied = p.RayCluster.UID
	}
	if p.Step.Prewarm {
		return e.jobs.Close(ctx, p.Attempt,
			result.Verdict{Phase: engine.Succeeded, Message: "cluster " + p.RayCluster.Name + " is held until the run ends"}, nil)
	}
	if err := e.clusters.AwaitAdmission(ctx, p.RayCluster); err != nil {
		return err
	}
	if err := e.clusters.AwaitPods(ctx, p.RayCluster, p.Early()); err != nil {
		return e.clusters.RefillToken(ctx, e.run.Namespace, err)
	}
	if fit, err := e.awaitFit(ctx, p); !fit {
		return err
	}
	return e.bind(ctx, p)
}

// bound sees to it that the job gets to Ray, unless it is there.
func (e *Executor) bound(ctx context.Context, p *pass) error {
	err := e.observe(ctx, p)
	if errors.Is(err, ray.ErrNotFound) {
		return e.jobs.Submit(ctx, p.Attempt)
	}
	return err
}

// submitted waits for Ray to start the job.
func (e *Executor) submitted(ctx context.Context, p *pass) error {
	if err := e.observe(ctx, p); err != nil || p.State != record.Submitted {
		return err
	}
	workers, err := e.jobs.LateWorkers(ctx, p.Attempt)
	return cmp.Or(err, e.jobs.NodeFault(ctx, p.Attempt), result.Poll(p.Bound, "%s%s", p.Doing(), workers))
}

// running waits for the job to end.
func (e *Executor) running(ctx context.Context, p *pass) error {
	if err := e.observe(ctx, p); err != nil || p.State != record.Running {
		return err
	}
	workers, err := e.jobs.LateWorkers(ctx, p.Attempt)
	if err == nil && p.Step.JobTimeout.Passed(p.Started, e.Now()) {
		return result.EndAs(engine.Failed, "job %s ran longer than jobTimeout (%s) and was stopped", p.ObjectName(), p.Step.JobTimeout)
	}
	stall, stallErr := e.stalls.Check(ctx, p.Attempt, &p.stall, p.job)
	fault := e.jobs.NodeFault(ctx, p.Attempt)
	return cmp.Or(err, fault, stallErr, result.Poll(p.Started, "%s%s%s%s", p.Doing(), workers, stall, p.Trouble()))
}

// storing waits for the job's files to get where they belong.
func (e *Executor) storing(ctx context.Context, p *pass) error { return e.jobs.Store(ctx, p.Attempt) }

// stopping makes sure that the job neither runs nor can start.
func (e *Executor) stopping(ctx context.Context, p *pass) error { return e.jobs.Stop(ctx, p.Attempt) }

// done releases the lock. That does not hold the verdict back: what fails here, the controller does later.
func (e *Executor) done(ctx context.Context, p *pass) error {
	if err := e.jobs.Release(ctx, p.Attempt); err != nil {
		p.Logger(e.Log).Warn("could not clean up after the step, which leaves that to the controller", "error", err)
	}
	return nil
}

// observe brings the record up to date with Ray. It fails with ray.ErrNotFound if the job may be submitted.
func (e *Executor) observe(ctx context.Context, p *pass) error {
	if p.askedRay {
		return nil
	}
	p.askedRay = true
	found, err := e.jobs.Find(ctx, p.Attempt)
	switch {
	case errors.Is(err, ray.ErrNotFound) && p.Session == "":
		return result.EndAs(engine.Error,
			"somebody deleted the step's record, ConfigMap %s; its job may have run, and is not submitted again", p.ObjectName())
	case err != nil:
		return err
	}
	p.job = found
	return e.jobs.Observe(ctx, p.Attempt, found)
}
