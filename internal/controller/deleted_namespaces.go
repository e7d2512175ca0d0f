package controller

import (
	"context"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/lib/kube"
)

const (
	releaseTimeout  = time.Minute
	releaseInterval = time.Second
	listRetry       = time.Minute
)

// releaseDeletedNamespaces takes our finalizers off everything in a namespace that is being deleted.
// Our role goes with the namespace's other objects, and the finalizers would then hold it for ever.
// Kubernetes starts on them five seconds after the deletion, and takes the pods first.
func (c Controller) releaseDeletedNamespaces(ctx context.Context) error {
	changed := make(chan struct{}, 1)
	watched, err := kube.Watch(ctx, c.Connection, c.Namespaces[0], nil, kube.Nudge(changed))
	if err != nil {
		return err
	}
	janitor := executor.NewJanitor(c.Options, c.Engines...)
	for {
		var again <-chan time.Time
		switch busy, err := c.release(ctx, watched, janitor); {
		case err != nil && ctx.Err() == nil:
			slog.Warn("cannot tell whether a namespace is being deleted", "error", err)
			again = time.After(wait.Jitter(listRetry, 0.25))
		case busy:
			// A step may add a finalizer for as long as its pod lives.
			again = time.After(wait.Jitter(releaseInterval, 0.25))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-again:
		}
	}
}

// release reports whether a namespace that is being deleted still has our role.
func (c Controller) release(ctx context.Context, watched client.Reader, janitor *executor.Janitor) (busy bool, err error) {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	var namespaces corev1.NamespaceList
	if err := watched.List(ctx, &namespaces, client.UnsafeDisableDeepCopy); err != nil {
		return false, err
	}
	for _, namespace := range namespaces.Items {
		if namespace.DeletionTimestamp == nil || !slices.Contains(c.Namespaces, namespace.Name) {
			continue
		}
		report, err := janitor.ReleaseRuns(ctx, namespace.Name)
		if len(report) > 0 {
			slog.Info("released the runs in a namespace that is being deleted", "namespace", namespace.Name, "objects", len(report), "error", err)
		}
		busy = busy || !apierrors.IsForbidden(err)
	}
	return busy, nil
}
