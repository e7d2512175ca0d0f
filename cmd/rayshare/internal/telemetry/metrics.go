// Package telemetry reports what happens to clusters and steps, as Prometheus metrics and Kubernetes
// Events. It runs in the controller and reads stored state, since the processes that drive steps
// are too short-lived to be scraped.
package telemetry

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Metrics are the controller's own. Their names and labels are a promise of compatibility.
type Metrics struct {
	clusters, sweepProblems, lastSweep, cacheStopped *prometheus.GaugeVec
	idle, usage, steps, starts, sweeps, swept        *prometheus.CounterVec
	waits                                            *prometheus.HistogramVec
}

// NewMetrics registers the metrics. They have no series until there is a Reporter, so only the leader has any.
func NewMetrics(registry prometheus.Registerer) *Metrics {
	factory := promauto.With(registry)
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return factory.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, append([]string{"namespace"}, labels...))
	}
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, append([]string{"namespace"}, labels...))
	}
	return &Metrics{
		clusters: gauge("rayshare_clusters", "Clusters by state.", "state"),
		idle: counter("rayshare_idle_resource_seconds_total",
			"What clusters ask for while no step uses them: CPUs, bytes of memory and GPUs, times seconds.", "state", "resource"),
		usage: counter("rayshare_resource_seconds_total",
			"What clusters ask for, by who they are for: CPUs, bytes of memory and GPUs, times seconds.", "pool", "profile", "use", "resource"),
		steps:  counter("rayshare_steps_total", "Steps that have ended.", "engine", "verdict"),
		starts: counter("rayshare_step_starts_total", "Steps that have ended, by how they found their cluster.", "start"),
		waits: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "rayshare_step_wait_seconds", Help: "What steps that have ended waited before their jobs ran.",
			Buckets: []float64{1, 3, 10, 30, 60, 180, 600, 1800, 3600, 4 * 3600, 24 * 3600},
		}, []string{"namespace", "reason"}),
		sweeps: counter("rayshare_sweeps_total", "Periodic sweeps.", "result"),
		swept: counter("rayshare_swept_total", "Objects that were deleted or closed, by a sweep or at a lock's expiry.",
			"kind", "action"),
		sweepProblems: gauge("rayshare_sweep_problems", "Objects that needed a person's attention in the last sweep."),
		cacheStopped:  gauge("rayshare_cache_stopped", "1 while the controller cannot list or watch one of the kinds in the namespace, else 0."),
		lastSweep: gauge("rayshare_last_sweep_timestamp_seconds",
			"When the last sweep that did not fail ended, or else when this controller began to lead."),
	}
}

// Forget removes the series of a namespace that has left, whose stale values would raise alerts.
func (m *Metrics) Forget(namespace string) {
	for _, metric := range []interface{ DeletePartialMatch(prometheus.Labels) int }{
		m.clusters, m.sweepProblems, m.lastSweep, m.cacheStopped, m.idle, m.usage, m.steps, m.starts, m.sweeps, m.swept, m.waits,
	} {
		metric.DeletePartialMatch(prometheus.Labels{"namespace": namespace})
	}
}
