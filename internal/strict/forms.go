package strict

import (
	"encoding/json"
	"maps"
	"reflect"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Forms describes a value that may be text, a list or an object.
type Forms struct {
	// List and Object are the types of those forms, or nil if there is no such form.
	List, Object reflect.Type
	// Advice is said of a value that has none of the forms.
	Advice string
}

// varied is a type that stands for a value with several forms.
type varied interface{ Forms() Forms }

// Open is embedded in a struct whose unknown fields are passed on as they are.
type Open struct{}

func (Open) isOpen() {}

func isOpen(t reflect.Type) bool { return t.Implements(reflect.TypeFor[interface{ isOpen() }]()) }

// CheckAs has T's fields checked against the fields of the same name in Shadow. It is for fields
// that are kept as raw JSON, and must be called from an init function.
func CheckAs[T, Shadow any]() {
	fields := maps.Clone(fieldsOf(reflect.TypeFor[T]()))
	maps.Copy(fields, fieldsOf(reflect.TypeFor[Shadow]()))
	fieldCache.Store(reflect.TypeFor[T](), fields)
}

// structured matches text that is meant as YAML for a list or an object, and not as a name or a path.
var structured = regexp.MustCompile(`(?m)^\s*(?:[\[{]|-\s|[\w"']+:(?:\s|$))`)

func (w walker) oneOf(node *yaml.Node, forms Forms, path *field.Path) json.RawMessage {
	if node.Kind == yaml.ScalarNode && node.ShortTag() == tagString {
		if strings.TrimSpace(node.Value) == "" {
			return nil
		}
		if structured.MatchString(node.Value) {
			parsed, err := w.parseText(node.Value)
			if err != nil {
				return w.fail(path, "%v", err)
			}
			if parsed != nil && parsed.Kind != yaml.ScalarNode {
				node = parsed
			}
		}
	}
	switch {
	case node.Kind == yaml.SequenceNode && forms.List != nil:
		return w.value(node, forms.List, path)
	case node.Kind == yaml.MappingNode && forms.Object != nil:
		return w.value(node, forms.Object, path)
	case node.Kind != yaml.ScalarNode || node.ShortTag() != tagString:
		return w.fail(path, "%s", forms.Advice)
	case w.hasParameter(node.Value):
		w.leaveUnresolved(path)
		return nil
	}
	return w.text(node.Value)
}
