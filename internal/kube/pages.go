package kube

import (
	"cmp"
	"context"
	"errors"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

const pageSize = 500

// Each calls visit for the objects of one snapshot, until that fails. It asks for them in pages, and holds only one.
// empty gives the kind of list. The reader must not be a cache, which cannot page.
func Each[T client.Object](ctx context.Context, reader client.Reader, empty client.ObjectList, visit func(T) error,
	options ...client.ListOption) error {
	pages := pager.ListPager{PageSize: pageSize, PageFn: func(ctx context.Context, next metav1.ListOptions) (runtime.Object, error) {
		page := empty.DeepCopyObject().(client.ObjectList)
		if err := reader.List(ctx, page,
			slices.Concat([]client.ListOption{client.Limit(next.Limit), client.Continue(next.Continue)}, options)...); err != nil {
			return nil, err
		}
		// A pointer into the page would hold on to all of it, and so would the pager.
		err := meta.EachListItemWithAlloc(page, func(item runtime.Object) error { return visit(item.(T)) })
		return page, cmp.Or(err, meta.SetList(page, nil))
	}}
	_, _, err := pages.List(ctx, metav1.ListOptions{})
	return err
}

// Select returns the objects that keep accepts. It reads them as Each does, so the others cost little memory.
func Select[T client.Object](ctx context.Context, reader client.Reader, empty client.ObjectList, keep func(T) bool,
	options ...client.ListOption) ([]T, error) {
	var kept []T
	if err := Each(ctx, reader, empty, func(object T) error {
		if keep(object) {
			object.SetManagedFields(nil)
			kept = append(kept, object)
		}
		return nil
	}, options...); err != nil {
		return nil, err
	}
	return kept, nil
}

// All is the filter for Select that keeps every object.
func All[T client.Object](T) bool { return true }

// paged returns a source for an informer that lists in pages, and trims each page as it comes. Where the
// API server cannot stream a list, an informer would else decode all objects whole before it trims one.
func paged(whole *toolscache.ListWatch, trim func(client.Object)) *toolscache.ListWatch {
	return &toolscache.ListWatch{
		WatchFuncWithContext: whole.WatchWithContext,
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			// The API server may ignore the limit of a list that has a resourceVersion.
			options.ResourceVersion, options.ResourceVersionMatch, options.Limit = "", "", pageSize
			page, err := whole.ListWithContext(ctx, options)
			if apierrors.IsResourceExpired(err) {
				// The informer would ask again without a limit, and take the one page that it gets for the whole list.
				return nil, errors.New(err.Error())
			} else if err != nil {
				return nil, err
			}
			return page, meta.EachListItem(page, func(item runtime.Object) error {
				trim(item.(client.Object))
				return nil
			})
		},
	}
}
