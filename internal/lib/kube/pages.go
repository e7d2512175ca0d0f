package kube

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const pageSize = 500

// Select returns the objects that keep accepts, from one snapshot. It asks for them in pages, so the
// others cost little memory. empty gives the kind of list. The reader must not be a cache, which cannot page.
func Select[T client.Object](ctx context.Context, reader client.Reader, empty client.ObjectList, keep func(T) bool, options ...client.ListOption) ([]T, error) {
	var kept []T
	for token := ""; ; {
		page := empty.DeepCopyObject().(client.ObjectList)
		if err := reader.List(ctx, page, slices.Concat(options, []client.ListOption{client.Limit(pageSize), client.Continue(token)})...); err != nil {
			return nil, err
		}
		// A pointer into the page would hold on to all of it.
		err := meta.EachListItemWithAlloc(page, func(item runtime.Object) error {
			if object := item.(T); keep(object) {
				object.SetManagedFields(nil)
				kept = append(kept, object)
			}
			return nil
		})
		if token = page.GetContinue(); token == "" || err != nil {
			return kept, err
		}
	}
}

// All is the filter for Select that keeps every object.
func All[T client.Object](T) bool { return true }

// Paged returns a source for an informer that lists in pages, and trims each page as it comes. Where the
// API server cannot stream a list, an informer would else decode all objects whole before it trims one.
func Paged(source toolscache.ListerWatcher, trim func(client.Object)) toolscache.ListerWatcher {
	whole := toolscache.ToListerWatcherWithContext(source)
	return &toolscache.ListWatch{
		WatchFuncWithContext: whole.WatchWithContext,
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// The API server may ignore the limit of a list that has a resourceVersion.
			options.ResourceVersion, options.ResourceVersionMatch, options.Limit = "", "", pageSize
			page, err := whole.ListWithContext(ctx, options)
			if err != nil {
				return nil, err
			}
			return page, meta.EachListItem(page, func(item runtime.Object) error {
				trim(item.(client.Object))
				return nil
			})
		},
	}
}
