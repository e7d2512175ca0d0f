package executor

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/lib/queueing"
	"github.com/rayshare/rayshare/internal/lib/strict"
)

// checkQueue finds what Kueue would refuse, or let wait for ever, before anything is created.
func (e *Executor) checkQueue(ctx context.Context, r *record) error {
	var errs field.ErrorList
	var problems []error
	note := func(name string, err error) {
		if is[*queueing.MissingError](err) {
			errs = append(errs, strict.Mistake(field.NewPath("queue", name), "%v", err))
		} else {
			problems = append(problems, err)
		}
	}
	queue := r.Step.Queue
	if queue != (QueueSpec{}) {
		note("name", queueing.CheckQueue(ctx, e.Client, r.Run.Namespace, cmp.Or(queue.Name, queueing.DefaultQueue)))
	}
	if queue.WorkloadPriorityClass != "" {
		note("workloadPriorityClass", queueing.CheckPriorityClass(ctx, e.Client, queue.WorkloadPriorityClass))
	}
	if err := cmp.Or(invalid("step", errs...), errors.Join(problems...)); err != nil {
		return err
	}
	return e.checkAutoscaling(ctx, r)
}

// checkAutoscaling asks Kueue's webhook with dry runs. Nothing else tells whether Kueue will take the
// cluster, as it does unasked where there is a default queue, or whether it lets clusters scale.
func (e *Executor) checkAutoscaling(ctx context.Context, r *record) error {
	cluster, err := clusterTemplate(r.Run.Namespace, r.Step)
	if err != nil || !ptr.Deref(cluster.Spec.EnableInTreeAutoscaling, false) {
		return err
	}
	cluster.Name = r.name()
	refused := func() bool {
		err = e.Client.Create(ctx, cluster.DeepCopy(), client.DryRunAll)
		return err != nil && strings.Contains(err.Error(), queueing.ElasticGate)
	}
	if r.Elastic = refused(); !r.Elastic {
		// Validating webhooks come before quota, so Kueue has had its say.
		if overQuota(err) {
			return nil
		}
		return err
	}
	if queueing.MakeElastic(cluster); refused() {
		return invalid("step", strict.Mistake(field.NewPath("cluster", "autoscaling"),
			"Kueue lets a queued cluster scale only with its feature gate %s, which is off; switch autoscaling off, or have the gate enabled", queueing.ElasticGate))
	}
	return nil
}

// awaitAdmission returns nil unless the cluster is suspended, which is how Kueue holds one back.
func (e *Executor) awaitAdmission(ctx context.Context, cluster *rayv1.RayCluster) error {
	switch {
	case !ptr.Deref(cluster.Spec.Suspend, false):
		return nil
	case !queueing.Queued(cluster):
		return waitFor("cluster %s, which somebody has suspended", cluster.Name)
	}
	wait, err := queueing.Wait(ctx, e.Cached, cluster)
	if err != nil {
		wait += " (its reason cannot be read: " + err.Error() + ")"
	}
	return &waitError{message: "waiting for " + wait, queued: true}
}

func isQueued(err error) bool {
	wait, waiting := errors.AsType[*waitError](err)
	return waiting && wait.queued
}

// trackQueue notes when a step begins or ceases to wait for its turn, so that the time counts against
// the right timeout after a restart too. If the write fails, the next advance repeats it.
func (e *Executor) trackQueue(ctx context.Context, a *attempt, err error) {
	// Any other trouble counts against startTimeout, so that no wait is without a limit.
	queued := isQueued(err)
	if queued != a.QueuedSince.IsZero() || errors.Is(err, errRecordChanged) || !a.active() {
		return
	}
	if err := a.save(ctx, e.Client, func(r *record) {
		if now := e.now(); queued {
			r.QueuedSince = now
		} else {
			r.QueuedFor, r.QueuedSince, r.Dequeued = r.queuedUntil(now), time.Time{}, now
		}
	}); err != nil {
		e.logFor(a.record).Warn("could not note the step's time in the queue", "error", err)
	}
}
