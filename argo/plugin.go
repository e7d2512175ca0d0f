package argo

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/server"
	"github.com/rayshare/rayshare/internal/kube"
)

const (
	syncTimeout = 30 * time.Second
	maxRetry    = 10 * time.Second
	restPerNode = 200 * time.Microsecond
)

// Plugin runs the rayshare steps of one workflow.
//
// A template.execute call names no node, and the agent forwards replies only every ten seconds. So
// the plugin merely claims the calls. It drives the entries of the workflow's WorkflowTaskSet, and
// writes their status there itself.
type Plugin struct {
	// Workflow is the workflow whose agent pod this is.
	Workflow types.NamespacedName
	Config   *rest.Config
	// Options are those of the steps' executor. The scheme of its Client must have Argo's types.
	Options engine.Options

	permitted atomic.Bool
}

// Execute answers a template.execute call. It reports only what the plugin could not report
// through the WorkflowTaskSet: that it may not use it.
func (p *Plugin) Execute(ctx context.Context, _ server.Call) (engine.Reply, error) {
	if !p.permitted.Load() {
		ctx, cancel := context.WithTimeout(ctx, maxRetry)
		defer cancel()
		taskSet := &wfv1.WorkflowTaskSet{ObjectMeta: metav1.ObjectMeta{Namespace: p.Workflow.Namespace, Name: p.Workflow.Name}}
		err := errors.Join(
			p.Options.Client.Get(ctx, p.Workflow, &wfv1.Workflow{}),
			p.Options.Client.Get(ctx, p.Workflow, taskSet),
			p.Options.Client.Status().Patch(ctx, taskSet, client.RawPatch(types.MergePatchType, []byte("{}")), client.DryRunAll),
		)
		if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
			message := fmt.Sprintf("the rayshare plugin lacks a permission; install rayshare's chart for namespace %s: %v",
				p.Workflow.Namespace, err)
			return engine.Reply{Node: &engine.Node{Phase: engine.Error, Message: message}}, nil
		}
		p.permitted.Store(err == nil)
	}
	return engine.Reply{Node: &engine.Node{}}, nil
}

// Run drives the workflow's steps until ctx ends. It does not wait for a call: the agent does not
// call again when only this container restarts.
func (p *Plugin) Run(ctx context.Context) error {
	defer func() {
		if err := p.makeWay(ctx); err != nil {
			slog.Warn("could not make way for the next agent pod", "run", p.Workflow.Name, "error", err)
		}
	}()
	changed := make(chan struct{}, 1)
	byName := fields.OneTermEqualSelector("metadata.name", p.Workflow.Name)
	// Nothing changes what it reads from these, and a fan-out makes them large.
	cached, err := kube.Watch(ctx, kube.Connection{Client: p.Options.Client, Config: p.Config}, kube.Nudge(changed),
		kube.Source{Kind: &wfv1.Workflow{}, Field: byName, Lent: true}, kube.Source{Kind: &wfv1.WorkflowTaskSet{}, Field: byName, Lent: true})
	if err != nil {
		return err
	}
	s := newSession(p, cached)
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[types.NamespacedName](100*time.Millisecond, maxRetry)
	for {
		began := time.Now()
		next, err := s.sync(ctx)
		// Each pass walks all nodes, so passes must get rarer as a fan-out grows.
		rest := time.Since(began) + time.Duration(len(s.nodes))*restPerNode
		if err == nil {
			backoff.Forget(p.Workflow)
		} else if ctx.Err() == nil {
			slog.Warn("could not synchronize with Argo", "run", p.Workflow.Name, "error", err)
			rest, next = wait.Jitter(backoff.When(p.Workflow), 0.25), time.Now()
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(min(rest, maxRetry)):
		}
		var timer <-chan time.Time
		if !next.IsZero() {
			timer = time.After(time.Until(next))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-s.stepsChanged():
		case <-timer:
		}
	}
}
