package kube

import (
	"context"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ReadOnce gets each object once, and then lends it out. Reading a run anew for each of its steps
// would be quadratic. Make one after listing the steps, so that it knows of them all.
type ReadOnce struct {
	client.Reader
	read map[ReadKey]readResult
}

// ReadKey identifies an object.
type ReadKey struct {
	Kind KindKey
	Key  client.ObjectKey
}

// KindKey tells kinds apart without a scheme. All unstructured objects have the same Go type.
type KindKey struct {
	goType reflect.Type
	gvk    schema.GroupVersionKind
}

// KindOf returns the kind of an object.
func KindOf(object client.Object) KindKey {
	key := KindKey{goType: reflect.TypeOf(object)}
	if untyped, ok := object.(*unstructured.Unstructured); ok {
		key.gvk = untyped.GroupVersionKind()
	}
	return key
}

type readResult struct {
	object client.Object
	err    error
}

// NewReadOnce returns a ReadOnce that has read nothing yet.
func NewReadOnce(reader client.Reader) ReadOnce {
	return ReadOnce{Reader: reader, read: map[ReadKey]readResult{}}
}

// Get implements client.Reader.
func (r ReadOnce) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	id := ReadKey{KindOf(object), key}
	result, found := r.read[id]
	if found {
		reflect.ValueOf(object).Elem().Set(reflect.ValueOf(result.object).Elem())
	} else {
		result = readResult{object, r.Reader.Get(ctx, key, object, options...)}
		r.read[id] = result
	}
	return result.err
}
