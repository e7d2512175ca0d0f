package kube

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// Watcher is a reader for one namespace. It starts to watch a kind when that is first read, and reads
// from the API server until the watch has caught up. So no read waits for a cache, and a missing
// permission comes back as the API server's own error. A read may be older than the one before it, so
// confirm with the API server whatever cannot be undone.
type Watcher struct {
	live     Connection
	cache    cache.Cache
	onChange func()
	watched  sync.Map
}

type watchedKind struct {
	schema.GroupVersionKind
	untyped bool
}

var _ client.Reader = (*Watcher)(nil)

// Watch returns a watcher that runs until ctx ends and calls onChange after each event.
func Watch(ctx context.Context, live Connection, namespace string, selectors map[client.Object]cache.ByObject,
	onChange func()) (*Watcher, error) {
	informers, err := cache.New(live.Config, cache.Options{
		Scheme: live.Scheme(), Mapper: live.RESTMapper(), ByObject: selectors,
		DefaultNamespaces: map[string]cache.Config{namespace: {}},
		DefaultTransform:  cache.TransformStripManagedFields(),
	})
	if err != nil {
		return nil, fmt.Errorf("setting up watches: %w", err)
	}
	go func() {
		if err := informers.Start(ctx); err != nil {
			slog.Error("watches ended", "error", err)
		}
	}()
	return &Watcher{live: live, cache: informers, onChange: onChange}, nil
}

// Get implements client.Reader.
func (w *Watcher) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	return w.readerFor(ctx, object).Get(ctx, key, object, options...)
}

// List implements client.Reader.
func (w *Watcher) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	return w.readerFor(ctx, list).List(ctx, list, options...)
}

func (w *Watcher) readerFor(ctx context.Context, object runtime.Object) client.Reader {
	kind, err := apiutil.GVKForObject(object, w.live.Scheme())
	if err != nil {
		return w.live
	}
	kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	var informer cache.Informer
	// The cache has separate informers for a kind's Go type and for its unstructured form.
	_, untyped := object.(runtime.Unstructured)
	if untyped {
		informer, err = w.cache.GetInformer(ctx, Projection{Kind: kind}.New(), cache.BlockUntilSynced(false))
	} else {
		informer, err = w.cache.GetInformerForKind(ctx, kind, cache.BlockUntilSynced(false))
	}
	if err != nil {
		return w.live
	}
	if _, known := w.watched.LoadOrStore(watchedKind{kind, untyped}, true); !known {
		// This fails only once the watcher has stopped.
		_, _ = informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { w.onChange() },
			UpdateFunc: func(any, any) { w.onChange() },
			DeleteFunc: func(any) { w.onChange() },
		})
	}
	if !informer.HasSynced() {
		return w.live
	}
	return w.cache
}

// Nudge returns a function that leaves a value in changed, unless one is waiting there.
func Nudge(changed chan<- struct{}) func() {
	return func() {
		select {
		case changed <- struct{}{}:
		default:
		}
	}
}
