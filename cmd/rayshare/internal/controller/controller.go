// Package controller runs a janitor for each namespace that rayshare serves.
package controller

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/cache"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/telemetry"
	"github.com/rayshare/rayshare/cmd/rayshare/internal/usage"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/internal/kube"
)

const (
	// Name is that of the controller's Deployment, account and Lease.
	Name         = "rayshare-controller"
	restartDelay = 5 * time.Second
)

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

	mapper meta.RESTMapper
	// leaving is set for a namespace that has joined by its label.
	leaving func(context.Context) bool
}

// AddTo makes leader do the work for as long as it leads.
func (c Controller) AddTo(leader manager.Manager) error {
	if _, err := apiutil.IsObjectNamespaced(&rayv1.RayCluster{}, leader.GetScheme(), leader.GetRESTMapper()); err != nil {
		return fmt.Errorf("the controller needs KubeRay's resources installed: %w", err)
	}
	c.mapper = forgetfulMapper{leader.GetRESTMapper(), cache.NewExpiring()}
	err := leader.Add(manager.RunnableFunc(func(ctx context.Context) error { return c.followNamespaces(ctx, leader) }))
	for _, namespace := range slices.Compact(slices.Sorted(slices.Values(c.Namespaces))) {
		err = errors.Join(err, leader.Add(manager.RunnableFunc(func(ctx context.Context) error {
			c.keepServing(ctx, leader, namespace)
			return nil
		})))
	}
	return err
}

// keepServing returns when ctx has ended.
func (c Controller) keepServing(ctx context.Context, leader manager.Manager, namespace string) {
	reporter := c.Metrics.Reporter(namespace, leader.GetEventRecorder(Name), c.Engines)
	reporter.Ledger = &usage.Ledger{Client: c.Connection.Client, Namespace: namespace}
	var followers sync.WaitGroup
	defer followers.Wait()
	followers.Go(func() { reporter.FollowCache(ctx) })
	followers.Go(func() { reporter.KeepLedger(ctx, c.SweepPeriod) })
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		if err := c.serve(ctx, leader, namespace, reporter); err != nil && ctx.Err() == nil {
			slog.Error("cannot serve the namespace; if it is gone, take it out of the chart's namespaces", "namespace", namespace, "error", err)
		}
	}, restartDelay, 1, true)
}

// serve gives a namespace a cache and workers of its own. A cache for all would never fill once one
// namespace had been deleted with our role in it, and nothing would be cleaned up anywhere.
func (c Controller) serve(ctx context.Context, leader manager.Manager, namespace string, reporter *telemetry.Reporter) error {
	namespaces := []string{namespace}
	cacheOptions := janitor.CacheOptions(namespaces, c.Engines...)
	cacheOptions.DefaultWatchErrorHandler = reporter.WatchFailed
	mgr, err := manager.New(c.Connection.Config, manager.Options{
		Scheme:         leader.GetScheme(),
		MapperProvider: func(*rest.Config, *http.Client) (meta.RESTMapper, error) { return c.mapper, nil },
		Cache:          cacheOptions,
		// Few steps make the controller look at a pod, and it may not watch them.
		Client:     client.Options{Cache: &client.CacheOptions{DisableFor: []client.Object{&corev1.Pod{}}, Unstructured: true}},
		Metrics:    metricsserver.Options{BindAddress: "0"},
		Controller: config.Controller{SkipNameValidation: new(true)},
	})
	if err != nil {
		return err
	}
	options := c.Options
	options.Cached = mgr.GetClient()
	janitor := janitor.New(options, c.Engines...)
	janitor.Observer, janitor.ProtectHeads, janitor.Leaving = reporter, c.ProtectHeads, c.leaving
	if err := errors.Join(janitor.Register(mgr, namespaces, c.SweepPeriod), reporter.AddTo(mgr)); err != nil {
		return err
	}
	return mgr.Start(ctx)
}
