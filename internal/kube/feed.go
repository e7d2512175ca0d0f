package kube

import (
	"cmp"
	"context"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Source says what to watch of a kind.
type Source struct {
	// Kind is an empty object of the kind.
	Kind  client.Object
	Label labels.Selector
	Field fields.Selector
	// Trim, if set, drops from an object what nobody reads.
	Trim func(client.Object)
	// Lent spares the readers a copy. They must not change what they get.
	Lent bool
}

// Change is one event of a watch. Old is nil for an object that has come, and New for one that has gone.
type Change struct {
	Old, New client.Object
	// Initial is set for an object that was there before the watch.
	Initial bool
}

// Object returns the object as it was last seen.
func (c Change) Object() client.Object { return cmp.Or(c.New, c.Old) }

// feed is the watch of one kind in one namespace. It has a plain informer, since a shared one takes twice the goroutines.
type feed struct {
	Source
	store    toolscache.Store
	informer toolscache.Controller
	// failedAt has the version that the informer had when its last request failed.
	failedAt atomic.Pointer[string]
}

func newFeed(api client.WithWatch, namespace string, source Source, list client.ObjectList, onChange func(Change)) *feed {
	f := &feed{Source: source}
	narrowed := func(raw metav1.ListOptions) client.ListOption {
		return &client.ListOptions{
			Namespace: namespace, LabelSelector: source.Label, FieldSelector: source.Field, Limit: raw.Limit, Continue: raw.Continue, Raw: &raw,
		}
	}
	requests := &toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			page := list.DeepCopyObject().(client.ObjectList)
			return page, f.note(api.List(ctx, page, narrowed(options)))
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			events, err := api.Watch(ctx, list.DeepCopyObject().(client.ObjectList), narrowed(options))
			// A watch that is to stream the list first may yet fail at it.
			if err == nil && options.SendInitialEvents == nil {
				f.failedAt.Store(nil)
			}
			return events, f.note(err)
		},
	}
	f.store, f.informer = toolscache.NewInformerWithOptions(toolscache.InformerOptions{
		ListerWatcher: paged(requests, f.trim), ObjectType: source.Kind,
		Transform: func(item any) (any, error) {
			if object, ok := item.(client.Object); ok {
				f.trim(object)
			}
			return item, nil
		},
		Handler: toolscache.ResourceEventHandlerDetailedFuncs{
			AddFunc:    func(item any, initial bool) { onChange(Change{New: item.(client.Object), Initial: initial}) },
			UpdateFunc: func(old, item any) { onChange(Change{Old: old.(client.Object), New: item.(client.Object)}) },
			DeleteFunc: func(item any) {
				if missed, ok := item.(toolscache.DeletedFinalStateUnknown); ok {
					item = missed.Obj
				}
				if old, ok := item.(client.Object); ok {
					onChange(Change{Old: old})
				}
			},
		},
	})
	return f
}

func (f *feed) trim(object client.Object) {
	if object.SetManagedFields(nil); f.Trim != nil {
		f.Trim(object)
	}
}

func (f *feed) note(err error) error {
	if err != nil {
		f.failedAt.Store(new(f.informer.LastSyncResourceVersion()))
	}
	return err
}

// stopped reports whether the informer has got nowhere since a request failed.
func (f *feed) stopped() bool {
	version := f.failedAt.Load()
	return version != nil && *version == f.informer.LastSyncResourceVersion()
}

// lend returns a stored object for a reader.
func (f *feed) lend(item any, noCopy *bool) runtime.Object {
	if f.Lent || noCopy != nil && *noCopy {
		return item.(runtime.Object)
	}
	return item.(runtime.Object).DeepCopyObject()
}
