package kube

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Fields selects fields by their JSON names. A nil value selects the whole field, "*" stands for
// every key of a map, and a list's fields are those of its items.
type Fields map[string]Fields

func (f Fields) of(value any) any {
	if f == nil {
		return value
	}
	switch value := value.(type) {
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = f.of(item)
		}
		return items
	case map[string]any:
		selected := map[string]any{}
		for name, field := range value {
			if inner, found := f[name]; found {
				selected[name] = inner.of(field)
			} else if inner, found := f["*"]; found {
				selected[name] = inner.of(field)
			}
		}
		return selected
	}
	return value
}

// Projection is the part of another project's kind that rayshare reads. The API server stores objects
// that their own Go types refuse, and one of those would fail every typed list and watch that has it.
// So they are read as unstructured, and only their metadata and these fields are decoded.
type Projection struct {
	Kind   schema.GroupVersionKind
	Fields Fields
}

// New returns an empty object to read into or to watch.
func (p Projection) New() *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	object.SetGroupVersionKind(p.Kind)
	return object
}

// NewList returns an empty list to read into.
func (p Projection) NewList() *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	list.SetGroupVersionKind(p.Kind.GroupVersion().WithKind(p.Kind.Kind + "List"))
	return list
}

func (p Projection) of(content map[string]any) map[string]any {
	selected := p.Fields.of(content).(map[string]any)
	for _, name := range []string{"apiVersion", "kind", "metadata"} {
		selected[name] = content[name]
	}
	return selected
}

// Trim drops the other fields of an unstructured object. It leaves a typed one as it is.
func (p Projection) Trim(object client.Object) {
	if object, ok := object.(*unstructured.Unstructured); ok {
		object.Object = p.of(object.Object)
	}
}

// Decode fills the projected fields of into from an object, which may be typed or unstructured.
func (p Projection) Decode(object, into client.Object) error {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err == nil {
		err = runtime.DefaultUnstructuredConverter.FromUnstructured(p.of(content), into)
	}
	if err != nil {
		return fmt.Errorf("decoding %s %s: %w", p.Kind.Kind, object.GetName(), err)
	}
	return nil
}

// Get reads the projected fields of an object into its Go type.
func (p Projection) Get(ctx context.Context, reader client.Reader, key client.ObjectKey, into client.Object) error {
	object := p.New()
	if err := reader.Get(ctx, key, object); err != nil {
		return err
	}
	return p.Decode(object, into)
}
