package raycluster

import (
	"cmp"
	"context"
	"errors"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/kuberay"
	"github.com/rayshare/rayshare/internal/kueue"
	"github.com/rayshare/rayshare/internal/strict"
)

// CheckQueue finds what Kueue would refuse, or let wait for ever, before anything is created.
// It reports whether Kueue has to be told that the cluster changes its size.
func (m *Manager) CheckQueue(ctx context.Context, namespace, name string, step spec.Spec) (elastic bool, err error) {
	var errs field.ErrorList
	var problems []error
	note := func(name string, err error) {
		if result.Is[*kueue.MissingError](err) {
			errs = append(errs, strict.FieldError(field.NewPath("queue", name), "%v", err))
		} else {
			problems = append(problems, err)
		}
	}
	queue := step.Queue
	if queue != (spec.QueueSpec{}) {
		note("name", kueue.CheckQueue(ctx, m.Client, namespace, cmp.Or(queue.Name, kueue.DefaultQueue)))
	}
	if queue.WorkloadPriorityClass != "" {
		note("workloadPriorityClass", kueue.CheckPriorityClass(ctx, m.Client, queue.WorkloadPriorityClass))
	}
	if err := cmp.Or(spec.Invalid("step", errs...), errors.Join(problems...)); err != nil {
		return false, err
	}
	return m.CheckAutoscaling(ctx, namespace, name, step)
}

// CheckAutoscaling asks Kueue's webhook with dry runs. Nothing else tells whether Kueue will take the
// cluster, as it does unasked where there is a default queue, or whether it lets clusters scale.
func (m *Manager) CheckAutoscaling(ctx context.Context, namespace, name string, step spec.Spec) (elastic bool, err error) {
	cluster, err := Template(namespace, step)
	if err != nil || !kuberay.Autoscales(&cluster.Spec) {
		return false, err
	}
	cluster.Name = name
	refused := func() bool {
		err = m.Client.Create(ctx, cluster.DeepCopy(), client.DryRunAll)
		return err != nil && strings.Contains(err.Error(), kueue.ElasticGate)
	}
	if !refused() {
		// Validating webhooks come before quota, so Kueue has had its say.
		if result.OverQuota(err) {
			return false, nil
		}
		return false, err
	}
	if kueue.MakeElastic(cluster); refused() {
		return true, spec.Invalid("step", strict.FieldError(field.NewPath("cluster", "autoscaling"),
			"Kueue lets a queued cluster scale only with its feature gate %s, which is off; switch autoscaling off, or have the gate enabled",
			kueue.ElasticGate))
	}
	return true, nil
}

// AwaitAdmission returns nil unless the cluster is suspended, which is how Kueue holds one back.
func (m *Manager) AwaitAdmission(ctx context.Context, cluster *rayv1.RayCluster) error {
	switch {
	case !kuberay.Suspended(cluster):
		return nil
	case !kueue.Queued(cluster):
		return result.WaitFor("cluster %s, which somebody has suspended", cluster.Name)
	}
	wait, err := kueue.Wait(ctx, m.Cached, cluster)
	if err != nil {
		wait += " (its reason cannot be read: " + err.Error() + ")"
	}
	return &result.Wait{Reason: "waiting for " + wait, Queued: true}
}
