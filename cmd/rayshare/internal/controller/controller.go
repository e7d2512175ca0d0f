// Package controller runs a janitor for each namespace that rayshare serves.
package controller

import (
	"context"
	"fmt"
	"sync"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/manager"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/telemetry"
	"github.com/rayshare/rayshare/cmd/rayshare/internal/usage"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/lanes"
)

// Name is that of the controller's Deployment, account and Lease.
const Name = "rayshare-controller"

// Controller is the work of rayshare's Deployment.
type Controller struct {
	Connection kube.Connection
	Options    engine.Options
	Engines    []engine.Engine
	Namespaces []string
	// Labelled makes it serve the namespaces with EnabledLabel too.
	Labelled    bool
	SweepPeriod time.Duration
	// ProtectHeads is that of the janitors.
	ProtectHeads bool
	Metrics      *telemetry.Metrics

	shared janitor.Shared
	core   corev1client.CoreV1Interface
	events events.EventRecorder
	// leaving is set for a namespace that has joined by its label.
	leaving func(context.Context) bool
}

// AddTo makes leader do the work for as long as it leads.
func (c Controller) AddTo(leader manager.Manager) error {
	if _, err := apiutil.IsObjectNamespaced(&rayv1.RayCluster{}, leader.GetScheme(), leader.GetRESTMapper()); err != nil {
		return fmt.Errorf("the controller needs KubeRay's resources installed: %w", err)
	}
	watcher, err := kube.NewWatcher(c.Connection)
	if err != nil {
		return err
	}
	if c.core, err = corev1client.NewForConfigAndClient(leader.GetConfig(), leader.GetHTTPClient()); err != nil {
		return err
	}
	c.events = leader.GetEventRecorder(Name)
	return leader.Add(manager.RunnableFunc(func(ctx context.Context) error {
		ctx, stop := context.WithCancel(ctx)
		c.shared = janitor.Shared{
			Watcher: watcher, Queue: lanes.Start(ctx), Installed: forgetfulMapper{leader.GetRESTMapper(), cache.NewExpiring()},
			SweepPeriod: c.SweepPeriod,
		}
		var servers sync.WaitGroup
		defer servers.Wait()
		defer stop()
		for namespace := range sets.New(c.Namespaces...) {
			servers.Go(func() { c.serve(ctx, namespace) })
		}
		return c.followNamespaces(ctx)
	}))
}

// serve returns when ctx has ended.
func (c Controller) serve(ctx context.Context, namespace string) {
	reporter := c.Metrics.Reporter(namespace, c.events, c.Engines)
	reporter.Ledger = &usage.Ledger{Client: c.Connection.Client, Namespace: namespace}
	var reporting sync.WaitGroup
	defer reporting.Wait()
	reporting.Go(func() { reporter.Run(ctx, c.shared.Watcher, c.core, c.SweepPeriod) })
	options := c.Options
	options.Cached = c.shared.Watcher
	janitor := janitor.New(options, c.Engines...)
	janitor.Observer, janitor.ProtectHeads, janitor.Leaving = reporter, c.ProtectHeads, c.leaving
	janitor.Serve(ctx, namespace, c.shared)
}
