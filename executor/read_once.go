package executor

import (
	"context"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// readOnce gets each object once, and then lends it out. Reading a run anew for each of its steps
// would be quadratic. Make one after listing the steps, so that it knows of them all.
type readOnce struct {
	client.Reader
	read map[readKey]readResult
}

type readKey struct {
	kind kindKey
	key  client.ObjectKey
}

// kindKey tells kinds apart without a scheme. All unstructured objects have the same Go type.
type kindKey struct {
	goType reflect.Type
	gvk    schema.GroupVersionKind
}

func kindOf(object client.Object) kindKey {
	key := kindKey{goType: reflect.TypeOf(object)}
	if untyped, ok := object.(*unstructured.Unstructured); ok {
		key.gvk = untyped.GroupVersionKind()
	}
	return key
}

type readResult struct {
	object client.Object
	err    error
}

func newReadOnce(reader client.Reader) readOnce {
	return readOnce{Reader: reader, read: map[readKey]readResult{}}
}

func (r readOnce) Get(ctx context.Context, key client.ObjectKey, object client.Object, options ...client.GetOption) error {
	id := readKey{kindOf(object), key}
	result, found := r.read[id]
	if found {
		reflect.ValueOf(object).Elem().Set(reflect.ValueOf(result.object).Elem())
	} else {
		result = readResult{object, r.Reader.Get(ctx, key, object, options...)}
		r.read[id] = result
	}
	return result.err
}
