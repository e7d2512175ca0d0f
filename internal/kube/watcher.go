package kube

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"
)

// Watcher is a reader that is fed by one watch for each namespace and kind. Without one that has caught up, it reads
// from the API server. So no read waits for a cache, a namespace that is forbidden holds up no other, and a missing
// permission comes back as the API server's own error. A read may be older than the one before it, so
// confirm with the API server whatever cannot be undone.
type Watcher struct {
	live  Connection
	api   client.WithWatch
	feeds sync.Map
	// kinds has the key of each feed there has been, without its namespace.
	kinds sync.Map
	// onMiss, if set, is told of each read that has no watch.
	onMiss func(feedKey)
}

type feedKey struct {
	namespace string
	kind      schema.GroupVersionKind
	// untyped tells a kind's unstructured form from its Go type.
	untyped bool
}

var _ client.Reader = (*Watcher)(nil)

// NewWatcher returns a watcher that watches what it is told to Follow.
func NewWatcher(live Connection) (*Watcher, error) {
	api, err := client.NewWithWatch(live.Config, client.Options{Scheme: live.Scheme(), Mapper: live.RESTMapper()})
	if err != nil {
		return nil, fmt.Errorf("setting up watches: %w", err)
	}
	return &Watcher{live: live, api: api}, nil
}

// Watch returns a watcher that follows whatever is read from it, until ctx ends, and calls onChange after each event.
// The sources are for the kinds that it is not to hold whole, in either form.
func Watch(ctx context.Context, live Connection, onChange func(), sources ...Source) (*Watcher, error) {
	w, err := NewWatcher(live)
	if err != nil {
		return nil, err
	}
	narrowed := map[schema.GroupVersionKind]Source{}
	for _, source := range sources {
		key, err := w.keyOf("", source.Kind)
		if err != nil {
			return nil, err
		}
		narrowed[key.kind] = source
	}
	w.onMiss = func(key feedKey) {
		// This fails only for a kind that the read itself will fail for.
		go func() { _ = w.follow(ctx, key, narrowed[key.kind], func(Change) { onChange() }) }()
	}
	return w, nil
}

// Follow watches a source in a namespace until ctx ends. onChange must not block, nor change the objects.
func (w *Watcher) Follow(ctx context.Context, namespace string, source Source, onChange func(Change)) error {
	key, err := w.keyOf(namespace, source.Kind)
	if err != nil {
		return err
	}
	return w.follow(ctx, key, source, onChange)
}

func (w *Watcher) follow(ctx context.Context, key feedKey, source Source, onChange func(Change)) error {
	var list client.ObjectList
	source.Kind, list = Projection{Kind: key.kind}.New(), Projection{Kind: key.kind}.NewList()
	if !key.untyped {
		object, err := w.live.Scheme().New(key.kind)
		if err != nil {
			return err
		}
		typed, err := w.live.Scheme().New(list.GetObjectKind().GroupVersionKind())
		if err != nil {
			return err
		}
		source.Kind, list = object.(client.Object), typed.(client.ObjectList)
	}
	f := newFeed(w.api, key.namespace, source, list, onChange)
	if _, followed := w.feeds.LoadOrStore(key, f); !followed {
		defer w.feeds.Delete(key)
		w.kinds.Store(feedKey{kind: key.kind, untyped: key.untyped}, nil)
		f.informer.RunWithContext(ctx)
	}
	return nil
}

// Stopped reports whether a watch in a namespace keeps failing. One that had caught up goes on serving what it last saw.
func (w *Watcher) Stopped(namespace string) bool {
	for kind := range w.kinds.Range {
		key := kind.(feedKey)
		key.namespace = namespace
		if f, found := w.feeds.Load(key); found && f.(*feed).stopped() {
			return true
		}
	}
	return false
}

// Settled reports whether a kind's watch in a namespace has caught up, or has failed.
func (w *Watcher) Settled(namespace string, kind client.Object) bool {
	f, _ := w.feedOf(namespace, kind)
	return f != nil && (f.informer.HasSynced() || f.stopped())
}

// Get implements client.Reader.
func (w *Watcher) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	f, kind := w.feedOf(key.Namespace, object)
	if f == nil || !f.informer.HasSynced() {
		return w.live.Get(ctx, key, object, options...)
	}
	item, found, _ := f.store.GetByKey(toolscache.NewObjectName(key.Namespace, key.Name).String())
	if !found {
		return apierrors.NewNotFound(schema.GroupResource{Group: kind.Group, Resource: kind.Kind}, key.Name)
	}
	lent := f.lend(item, new(client.GetOptions).ApplyOptions(options).UnsafeDisableDeepCopy)
	reflect.ValueOf(object).Elem().Set(reflect.ValueOf(lent).Elem())
	return nil
}

// List implements client.Reader.
func (w *Watcher) List(ctx context.Context, list client.ObjectList, options ...client.ListOption) error {
	asked := new(client.ListOptions).ApplyOptions(options)
	f, _ := w.feedOf(asked.Namespace, list)
	if f == nil || !f.informer.HasSynced() || asked.FieldSelector != nil || asked.Limit > 0 {
		return w.live.List(ctx, list, options...)
	}
	var items []runtime.Object
	for _, item := range f.store.List() {
		if asked.LabelSelector == nil || asked.LabelSelector.Matches(labels.Set(item.(client.Object).GetLabels())) {
			items = append(items, f.lend(item, asked.UnsafeDisableDeepCopy))
		}
	}
	return meta.SetList(list, items)
}

// feedOf returns nil if there is no watch for an object, or for a list's items.
func (w *Watcher) feedOf(namespace string, object runtime.Object) (*feed, schema.GroupVersionKind) {
	key, err := w.keyOf(namespace, object)
	switch object.(type) {
	case *metav1.PartialObjectMetadata, *metav1.PartialObjectMetadataList:
		return nil, key.kind
	}
	if f, found := w.feeds.Load(key); found {
		return f.(*feed), key.kind
	}
	if err == nil && w.onMiss != nil {
		w.onMiss(key)
	}
	return nil, key.kind
}

func (w *Watcher) keyOf(namespace string, object runtime.Object) (feedKey, error) {
	kind, err := apiutil.GVKForObject(object, w.live.Scheme())
	kind.Kind = strings.TrimSuffix(kind.Kind, "List")
	_, untyped := object.(runtime.Unstructured)
	return feedKey{namespace, kind, untyped}, err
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
