package strict

import (
	"bytes"
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// extensible has, for each type that AllowForeign was called for, the names of all fields in it or below it.
var extensible = map[reflect.Type]func() map[string]bool{}

// AllowForeign lets a Deferred[T] keep the fields that T lacks, at any depth. It is for another project's type,
// of which a newer version may be installed, and must be called from an init function.
func AllowForeign[T any]() {
	names, seen := map[string]bool{}, map[reflect.Type]bool{}
	var collect func(t reflect.Type)
	collect = func(t reflect.Type) {
		switch {
		case seen[t], decodesItself(t):
		case t.Kind() == reflect.Pointer, t.Kind() == reflect.Slice, t.Kind() == reflect.Map:
			collect(t.Elem())
		case t.Kind() == reflect.Struct:
			seen[t] = true
			for name, inner := range fieldsOf(t) {
				names[name] = true
				collect(inner)
			}
		}
	}
	// Most programs never ask, and should not pay for the walk when they start.
	extensible[reflect.TypeFor[T]()] = sync.OnceValue(func() map[string]bool {
		collect(reflect.TypeFor[T]())
		return names
	})
}

func decodesItself(t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]())
}

// ForeignField is a field that the Go type lacks.
type ForeignField struct {
	Path *field.Path
	// Pointer is its place as a JSON Pointer.
	Pointer string
	// Value is passed on as it is.
	Value any
	// Advice is for the case that the field is a mistake.
	Advice string
	// Suspect is set if it is nearly the name of a field beside it, or is that of one elsewhere.
	Suspect bool
}

var pointerEscaper = strings.NewReplacer("~", "~0", "/", "~1")

// Foreign returns the fields that T lacks, in a fixed order. root is the path of the whole value.
func (d Deferred[T]) Foreign(root *field.Path) (found []ForeignField) {
	var tree any
	decoder := json.NewDecoder(bytes.NewReader(d.RawMessage))
	if decoder.UseNumber(); decoder.Decode(&tree) != nil {
		return nil
	}
	var walk func(value any, t reflect.Type, path *field.Path, pointer string)
	walk = func(value any, t reflect.Type, path *field.Path, pointer string) {
		for t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		if decodesItself(t) {
			return
		}
		items, _ := value.([]any)
		for i := 0; i < len(items) && t.Kind() == reflect.Slice; i++ {
			walk(items[i], t.Elem(), path.Index(i), pointer+"/"+strconv.Itoa(i))
		}
		object, _ := value.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(object)) {
			inner := pointer + "/" + pointerEscaper.Replace(key)
			if t.Kind() == reflect.Map {
				walk(object[key], t.Elem(), path.Key(key), inner)
			} else if t.Kind() != reflect.Struct {
				return
			} else if fieldType, known := fieldsOf(t)[key]; known {
				walk(object[key], fieldType, path.Child(key), inner)
			} else {
				advice := Suggest(key, slices.Sorted(maps.Keys(fieldsOf(t))))
				found = append(found, ForeignField{
					Path: path.Child(key), Pointer: inner, Value: object[key], Advice: advice,
					Suspect: strings.HasSuffix(advice, "?") || extensible[reflect.TypeFor[T]()]()[key],
				})
			}
		}
	}
	walk(tree, reflect.TypeFor[T](), root, "")
	return found
}
