package controller

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/internal/kube"
)

const (
	releaseTimeout  = time.Minute
	releaseInterval = time.Second
	listRetry       = time.Minute
)

// namespaces follows those that join by their label, and those that are deleted.
type namespaces struct {
	Controller
	watched client.Reader
	janitor *janitor.Janitor
	// joined has the names of the labelled namespaces that have a goroutine in members.
	joined  sync.Map
	members sync.WaitGroup
}

func (c Controller) followNamespaces(ctx context.Context) error {
	changed := make(chan struct{}, 1)
	watched, err := kube.Watch(ctx, c.Connection, kube.Nudge(changed))
	if err != nil {
		return err
	}
	n := &namespaces{Controller: c, watched: watched, janitor: janitor.New(c.Options, c.Engines...)}
	defer n.members.Wait()
	for {
		var again <-chan time.Time
		switch busy, err := n.look(ctx, kube.Nudge(changed)); {
		case err != nil && ctx.Err() == nil:
			slog.Warn("cannot tell whether a namespace has joined or is being deleted", "error", err)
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

// look reports whether a namespace that is being deleted still has our role.
func (n *namespaces) look(ctx context.Context, lookAgain func()) (busy bool, err error) {
	bounded, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	var all corev1.NamespaceList
	if err := n.watched.List(bounded, &all, client.UnsafeDisableDeepCopy); err != nil {
		return false, err
	}
	for i := range all.Items {
		name := all.Items[i].Name
		_, served := n.joined.Load(name)
		switch served = served || slices.Contains(n.Namespaces, name); {
		case all.Items[i].DeletionTimestamp != nil && (served || n.Labelled && Enabled(&all.Items[i])):
			// Our role goes with the namespace's other objects, and the finalizers would then hold it for ever.
			// Kubernetes starts on them five seconds after the deletion, and takes the pods first.
			busy = !apierrors.IsForbidden(n.release(bounded, name)) || busy
		case !served && n.Labelled && Enabled(&all.Items[i]):
			n.joined.Store(name, true)
			n.members.Go(func() {
				n.serveMember(ctx, name)
				n.joined.Delete(name)
				// It may have been labelled anew meanwhile.
				lookAgain()
			})
		}
	}
	return busy, nil
}

// release takes our finalizers off everything in a namespace.
func (n *namespaces) release(ctx context.Context, namespace string) error {
	report, err := n.janitor.RemoveFinalizers(ctx, namespace)
	if len(report) > 0 {
		slog.Info("released the runs in a namespace that is being deleted or has left", "namespace", namespace, "objects", len(report),
			"error", err)
	}
	return err
}
