package main

import (
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/controller"
	"github.com/rayshare/rayshare/cmd/rayshare/internal/telemetry"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/engine/registry"
)

var controllerMetrics = sync.OnceValue(func() *telemetry.Metrics {
	metrics.Registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
		collectors.NewGoCollector(collectors.WithGoCollectorRuntimeMetrics(collectors.MetricsAll)))
	return telemetry.NewMetrics(metrics.Registry)
})

func newControllerCommand() *cobra.Command {
	var (
		kubernetes              kubeFlags
		namespaces, engineNames []string
		sweepPeriod             time.Duration
		protectHeads, labelled  bool
		options                 = manager.Options{
			LeaderElectionID: controller.Name, LeaderElectionReleaseOnCancel: true,
			// Longer than the defaults, for a busy API server, and short enough for a successor within half a minute.
			LeaseDuration: new(20 * time.Second), RenewDeadline: new(16 * time.Second), RetryPeriod: new(time.Second),
		}
	)
	command := &cobra.Command{
		Use:     "controller",
		Short:   "Clean up after runs, and delete the clusters whose locks have expired",
		GroupID: clusterGroup,
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if len(namespaces) == 0 && !labelled {
				return errors.New("--namespaces must list the namespaces that run steps")
			}
			if sweepPeriod < time.Second {
				return errors.New("--sweep-period must be at least 1s")
			}
			enabled, err := enginesNamed(engineNames)
			if err != nil {
				return err
			}
			t, err := kubernetes.connect()
			if err != nil {
				return err
			}
			// The controller is mostly idle, and its memory is what limits the namespaces that it can serve.
			debug.SetGCPercent(40)
			options.Scheme, options.LeaderElectionNamespace = t.Scheme(), t.Namespace
			mgr, err := manager.New(t.Config, options)
			if err != nil {
				return fmt.Errorf("starting the controller: %w", err)
			}
			work := controller.Controller{
				Connection: t.Connection, Options: t.Options, Engines: enabled, Namespaces: namespaces, SweepPeriod: sweepPeriod,
				Metrics:      controllerMetrics(),
				ProtectHeads: protectHeads, Labelled: labelled,
			}
			if err := errors.Join(
				work.AddTo(mgr),
				mgr.AddHealthzCheck("ping", healthz.Ping),
				mgr.AddReadyzCheck("ping", healthz.Ping),
			); err != nil {
				return err
			}
			return mgr.Start(command.Context())
		},
	}
	flags := command.Flags()
	kubernetes.addTo(flags)
	flags.StringSliceVar(&namespaces, "namespaces", nil, "namespaces that run steps")
	flags.BoolVar(&labelled, "labelled-namespaces", true,
		"also serve each namespace that has the label "+controller.EnabledLabel+"=true and the controller's role")
	flags.StringSliceVar(&engineNames, "engines", nil, "engines to serve, once they are installed (default: all)")
	flags.DurationVar(&sweepPeriod, "sweep-period", time.Minute, "time between sweeps")
	flags.BoolVar(&protectHeads, "protect-heads", false, "give a head a disruption budget while a step holds its cluster")
	flags.BoolVar(&options.LeaderElection, "leader-elect", true, "work only while holding a Lease in the controller's own namespace")
	flags.StringVar(&options.HealthProbeBindAddress, "probe-address", ":8081", "address of /healthz and /readyz")
	flags.StringVar(&options.Metrics.BindAddress, "metrics-address", metricsserver.DefaultBindAddress, `address of /metrics, or "0" for none`)
	return command
}

func enginesNamed(names []string) ([]engine.Engine, error) {
	if len(names) == 0 {
		return registry.Engines(), nil
	}
	var named []engine.Engine
	for _, name := range names {
		integration, found := registry.Named(name)
		if !found {
			return nil, fmt.Errorf("--engines: there is no engine %q", name)
		}
		named = append(named, integration.Engine)
	}
	return named, nil
}
