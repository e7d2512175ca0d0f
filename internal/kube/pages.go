package kube

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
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
