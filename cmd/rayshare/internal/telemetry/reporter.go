package telemetry

import (
	"context"
	"slices"
	"sync"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/events"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/usage"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/foreground"
	"github.com/rayshare/rayshare/executor/inspect"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/internal/kube"
)

// Reporter reports on one namespace.
type Reporter struct {
	*Metrics
	// Ledger, if set, is told what each run uses.
	Ledger *usage.Ledger

	namespace string
	events    events.EventRecorder
	// accounts has when each was last charged. Only the sampling of clusters touches it.
	accounts map[account]time.Time
}

var _ janitor.Observer = (*Reporter)(nil)

// Reporter starts a namespace's counters at zero: Prometheus would miss the first increase of one
// that appeared with it.
func (m *Metrics) Reporter(namespace string, recorder events.EventRecorder, engines []engine.Engine) *Reporter {
	_, terminal := foreground.TerminalRun(namespace)
	for _, verdict := range verdicts {
		m.steps.WithLabelValues(namespace, terminal.Engine, verdict)
		for _, engine := range engines {
			m.steps.WithLabelValues(namespace, engine.Name(), verdict)
		}
	}
	for _, start := range []string{coldStart, reuse, existing} {
		m.starts.WithLabelValues(namespace, start)
	}
	for reason := range byReason(inspect.Waits{}) {
		m.waits.WithLabelValues(namespace, reason)
	}
	for _, state := range unusedStates {
		for resource := range resources(&rayv1.RayCluster{}) {
			m.idle.WithLabelValues(namespace, string(state), resource)
		}
	}
	for _, result := range []string{"ok", "problems", "failed"} {
		m.sweeps.WithLabelValues(namespace, result)
	}
	m.swept.WithLabelValues(namespace, "RayCluster", string(janitor.ActionDelete))
	m.lastSweep.WithLabelValues(namespace).SetToCurrentTime()
	return &Reporter{Metrics: m, namespace: namespace, events: recorder, accounts: map[account]time.Time{}}
}

// Run follows the namespace's clusters and steps until ctx ends, and stores their usage every period.
func (r *Reporter) Run(ctx context.Context, cached *kube.Watcher, core corev1client.ConfigMapsGetter, period time.Duration) {
	var followers sync.WaitGroup
	followers.Go(func() { r.followClusters(ctx, cached) })
	followers.Go(func() { r.followSteps(ctx, core.ConfigMaps(r.namespace)) })
	r.keepLedger(ctx, period)
	followers.Wait()
}

// Swept implements janitor.Observer.
func (r *Reporter) Swept(line janitor.Swept) {
	r.swept.WithLabelValues(r.namespace, line.Kind, string(line.Action)).Inc()
	if line.Kind == "RayCluster" {
		cluster := &rayv1.RayCluster{ObjectMeta: metav1.ObjectMeta{Namespace: line.Namespace, Name: line.Name, UID: line.UID}}
		r.events.Eventf(cluster, nil, corev1.EventTypeNormal, "ClusterDeleted", "Delete", "Deleted: %s", line.Reason)
	}
}

// SweepEnded implements janitor.Observer.
func (r *Reporter) SweepEnded(namespace string, report []janitor.Swept, err error) {
	if err != nil {
		r.sweeps.WithLabelValues(namespace, "failed").Inc()
		return
	}
	problems, result := len(slices.DeleteFunc(slices.Clone(report), func(line janitor.Swept) bool { return line.Problem == "" })), "ok"
	if problems > 0 {
		result = "problems"
	}
	r.sweeps.WithLabelValues(namespace, result).Inc()
	r.sweepProblems.WithLabelValues(namespace).Set(float64(problems))
	r.lastSweep.WithLabelValues(namespace).SetToCurrentTime()
}
