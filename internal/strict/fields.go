package strict

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/agnivade/levenshtein"
)

var fieldCache sync.Map

// fieldsOf returns the types of a struct's fields by their JSON names, with those of embedded structs.
func fieldsOf(t reflect.Type) map[string]reflect.Type {
	if cached, ok := fieldCache.Load(t); ok {
		return cached.(map[string]reflect.Type)
	}
	fields := map[string]reflect.Type{}
	for f := range t.Fields() {
		switch name, _, _ := strings.Cut(f.Tag.Get("json"), ","); {
		case name == "" && f.Anonymous:
			maps.Copy(fields, fieldsOf(f.Type))
		case name != "" && name != "-":
			fields[name] = f.Type
		}
	}
	fieldCache.Store(t, fields)
	return fields
}

// FieldNames returns the JSON names of T's fields, sorted.
func FieldNames[T any]() []string { return slices.Sorted(maps.Keys(fieldsOf(reflect.TypeFor[T]()))) }

var habits = map[reflect.Type]map[string]string{}

// Expect gives advice for names that T lacks, and that people bring from elsewhere. It must be called from an init function.
func Expect[T any](advice map[string]string) { habits[reflect.TypeFor[T]()] = advice }

// Suggest returns advice for a name that is not among known: the nearest one, or else all of them.
func Suggest(name string, known []string) string {
	fold := strings.NewReplacer("_", "", "-", "")
	nearest, limit := "", max(2, len(name)/3)+1
	for _, candidate := range known {
		// No such name is a slip of the candidate, and the distance costs the product of their lengths.
		if len(name) > 3*len(candidate)+3 {
			continue
		}
		distance := levenshtein.ComputeDistance(fold.Replace(strings.ToLower(name)), fold.Replace(strings.ToLower(candidate)))
		if distance < limit && distance < len(candidate) {
			nearest, limit = candidate, distance
		}
	}
	switch {
	case nearest != "":
		return fmt.Sprintf("did you mean %q?", nearest)
	case len(known) == 0:
		return "there are none"
	}
	return "the choices are " + strings.Join(known, ", ")
}
