package kube

import (
	"context"
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ConflictBackoff lasts a second or two, which outlasts a burst of other writers.
var ConflictBackoff = wait.Backoff{Steps: 10, Duration: 5 * time.Millisecond, Factor: 1.6, Jitter: 1}

// RetryOnConflict repeats a compare-and-swap, and returns the last try's error. client-go's
// function alone would report a try whose context has ended as a success.
func RetryOnConflict(try func() error) (err error) {
	_ = retry.RetryOnConflict(ConflictBackoff, func() error {
		err = try()
		return err
	})
	return err
}

// Edit reads object, which need only have its kind and key, and applies change as a
// compare-and-swap. change reports whether there is anything to write.
func Edit(ctx context.Context, c client.Client, object client.Object, change func() bool) error {
	blank := object.DeepCopyObject()
	return RetryOnConflict(func() error {
		// Decoding merges into what is there, which would keep the last try's change.
		reflect.ValueOf(object).Elem().Set(reflect.ValueOf(blank.DeepCopyObject()).Elem())
		if err := c.Get(ctx, client.ObjectKeyFromObject(object), object); err != nil {
			return err
		}
		before := object.DeepCopyObject().(client.Object)
		if !change() {
			return nil
		}
		return c.Patch(ctx, object, client.MergeFromWithOptions(before, client.MergeFromWithOptimisticLock{}))
	})
}
