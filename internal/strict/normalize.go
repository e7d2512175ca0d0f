package strict

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation/field"
	k8syaml "sigs.k8s.io/yaml"
)

// Deferred is JSON that was checked against T but is kept as written, so that it can be merged
// before it is decoded: T's own encoding would add the fields that its author left out.
type Deferred[T any] struct{ json.RawMessage }

func (Deferred[T]) checkedAs() reflect.Type { return reflect.TypeFor[T]() }

// IsZero reports whether the value is absent.
func (d Deferred[T]) IsZero() bool { return len(d.RawMessage) == 0 }

// Decode returns the value, or T's zero value if it is absent.
func (d Deferred[T]) Decode() (value T, err error) {
	if d.IsZero() {
		return value, nil
	}
	err = json.Unmarshal(d.RawMessage, &value)
	return value, err
}

type deferred interface{ checkedAs() reflect.Type }

// Result is a document after it has been checked.
type Result struct {
	// JSON is the document without the values that are mistakes, or that parameters hide.
	JSON   []byte
	Errors field.ErrorList
	// Unresolved are the paths of the values that have parameters in them.
	Unresolved []string
	// Partial is set if parameters may bring further fields.
	Partial bool
	// Size is what the document took from MaxExpanded.
	Size int
}

// Root is the path of a whole document.
var Root = (*field.Path)(nil).String()

// Normalize checks document against T.
func Normalize[T any](document Document) Result {
	w := &walker{Document: document, result: &Result{Partial: document.Partial}}
	w.result.JSON = w.value(document.Node, reflect.TypeFor[T](), nil)
	if w.result.Size > MaxExpanded {
		*w.result = Result{Size: MaxExpanded, Errors: field.ErrorList{
			FieldError(nil, "%s; the limits are %d MiB and %d levels", TooLarge, MaxExpanded>>20, maxDepth),
		}}
	}
	if w.result.JSON == nil {
		w.result.JSON = []byte("{}")
	}
	return *w.result
}

// Covers reports whether the value at path is unknown: it is, or lies in, a mistake or a value with parameters.
func (r Result) Covers(path string) bool {
	return slices.ContainsFunc(r.Unknown(), func(unknown string) bool { return within(path, unknown) })
}

// Unknown returns the paths of the mistakes and of the values with parameters.
func (r Result) Unknown() []string {
	paths := slices.Clone(r.Unresolved)
	for _, err := range r.Errors {
		paths = append(paths, err.Field)
	}
	return paths
}

// within reports whether the field at path is parent or lies below it.
func within(path, parent string) bool {
	rest, found := strings.CutPrefix(path, parent)
	return parent == Root || found && (rest == "" || rest[0] == '.' || rest[0] == '[')
}

// FieldError returns an error for the value at path. It leaves the value out, which may be a secret.
func FieldError(path *field.Path, format string, args ...any) *field.Error {
	return field.Invalid(path, field.OmitValueType{}, fmt.Sprintf(format, args...))
}

// Describe returns one line for each error: its path and what to do.
func Describe(errs field.ErrorList) []string {
	lines := make([]string, len(errs))
	for i, err := range errs {
		lines[i] = err.Detail
		if err.Field != Root {
			lines[i] = err.Field + ": " + err.Detail
		}
	}
	return lines
}

type walker struct {
	Document
	depth  int
	result *Result
	// keepsForeign is set below a type that AllowForeign was called for.
	keepsForeign bool
}

// spend takes bytes from the budget, and reports whether the walk may go on. Aliases can expand a
// small text without end, so all that the walk reads or keeps is paid for.
func (w walker) spend(bytes int) bool {
	w.result.Size += bytes
	return w.result.Size <= MaxExpanded
}

func (w walker) fail(path *field.Path, format string, args ...any) json.RawMessage {
	if w.spend(0) {
		mistake := FieldError(path, format, args...)
		w.spend(len(mistake.Field) + len(mistake.Detail))
		w.result.Errors = append(w.result.Errors, mistake)
	}
	return nil
}

func (w walker) leaveUnresolved(path *field.Path) {
	text := path.String()
	w.spend(len(text))
	w.result.Unresolved = append(w.result.Unresolved, text)
}

// text returns a value that has been paid for as JSON, whose escapes make it longer.
// Each level around it copies it again, here and in a merge, so deep text costs more.
func (w walker) text(value string) json.RawMessage {
	encoded := encode(value)
	w.spend(len(encoded)*(1+w.depth/levelsPerCopy) - len(value))
	return encoded
}

// descend reports whether the walk may go one level deeper, into node.
func (w *walker) descend(node *yaml.Node) bool {
	if w.depth++; w.depth > maxDepth {
		return w.spend(MaxExpanded + 1)
	}
	return w.spend(len(node.Value) + valueCost*len(node.Content))
}

// value returns node as JSON for type t, or nil if it is absent or a mistake.
func (w walker) value(node *yaml.Node, t reflect.Type, path *field.Path) json.RawMessage {
	if node = dealias(node); isNull(node) || !w.descend(node) {
		return nil
	}
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	target := reflect.New(t).Interface()
	if wrapper, isDeferred := target.(deferred); isDeferred {
		w.keepsForeign = w.keepsForeign || extensible[wrapper.checkedAs()] != nil
		return w.value(node, wrapper.checkedAs(), path)
	}
	if node.Style == yaml.FlowStyle && len(node.Content) == 2 && node.Content[0].Kind == yaml.MappingNode && node.Kind == yaml.MappingNode {
		return w.fail(path, "begins with {{, which YAML reads as an object; put quotes around it")
	}
	if value, isVaried := target.(varied); isVaried {
		return w.oneOf(node, value.Forms(), path)
	}
	_, parsesItself := target.(json.Unmarshaler)
	isContainer := !parsesItself && (t.Kind() == reflect.Struct || t.Kind() == reflect.Map || t.Kind() == reflect.Slice)
	if node.Kind == yaml.ScalarNode && w.hasParameter(node.Value) && (!isContainer || IsOnly(w.Parameter, node.Value)) {
		if w.leaveUnresolved(path); t.Kind() == reflect.String {
			return w.text(node.Value)
		}
		return nil
	}
	// An engine leaves empty text for a parameter without a value.
	if isContainer && node.Kind == yaml.ScalarNode && strings.TrimSpace(node.Value) == "" {
		return nil
	}
	if _, isQuantity := target.(*resource.Quantity); isQuantity && (len(node.Value) > maxQuantity || hugeExponent.MatchString(node.Value)) {
		return w.fail(path, quantityAdvice)
	}
	switch target := target.(type) {
	case *json.RawMessage:
		return w.untyped(node, path)
	case json.Unmarshaler:
		value := w.untyped(node, path)
		if value == nil {
			return nil
		}
		if err := target.UnmarshalJSON(value); err != nil {
			return w.fail(path, "%s", explain(err))
		}
		return value
	}
	switch t.Kind() {
	case reflect.Struct, reflect.Map:
		return w.object(node, t, path)
	case reflect.Slice:
		return w.list(node, t.Elem(), path)
	default:
		return w.scalar(node, t, path)
	}
}

func (w walker) hasParameter(text string) bool {
	return w.Parameter != nil && w.Parameter.MatchString(text)
}

// container returns node if it is of the given kind. Engines substitute parameters as text, so
// text that holds such a value counts too.
func (w *walker) container(node *yaml.Node, kind yaml.Kind) (*yaml.Node, error) {
	if node.Kind == yaml.ScalarNode && node.ShortTag() == tagString {
		var err error
		if node, err = w.parseText(node.Value); err != nil {
			return nil, err
		} else if node == nil {
			return &yaml.Node{Kind: kind}, nil
		}
	}
	switch {
	case node.Kind == kind:
		return node, nil
	case kind == yaml.SequenceNode:
		return nil, errors.New("must be a list, such as [a, b]")
	}
	return nil, errors.New("must be an object, such as {key: value}")
}

// parseText returns the value that text holds, or nil. No engine has parsed what follows from it.
func (w *walker) parseText(text string) (*yaml.Node, error) {
	if !w.spend(valueCost * countValues([]byte(text))) {
		return nil, errors.New(TooLarge)
	}
	document, err := ParseDraft(text, w.Parameter)
	w.result.Partial = w.result.Partial || document.Partial
	w.respelled, w.ParsedByEngine = false, false
	return document.Node, err
}

func (w walker) object(node *yaml.Node, t reflect.Type, path *field.Path) json.RawMessage {
	node, err := w.container(node, yaml.MappingNode)
	if err != nil {
		return w.fail(path, "%v", err)
	}
	object := map[string]json.RawMessage{}
	entries := w.entries(node, path)
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		var value json.RawMessage
		if !w.spend(0) {
			return nil
		} else if w.hasParameter(key) {
			w.leaveUnresolved(path.Key(key))
		} else if t.Kind() == reflect.Map {
			value = w.mapValue(entries[key], t.Elem(), path.Key(key))
		} else if fieldType, known := fieldsOf(t)[key]; known {
			value = w.value(entries[key], fieldType, path.Child(key))
		} else if isOpen(t) || w.keepsForeign {
			value = w.value(entries[key], reflect.TypeFor[json.RawMessage](), path.Child(key))
		} else {
			w.fail(path.Child(key), "unknown field; %s", cmp.Or(habits[t][key], Suggest(key, slices.Sorted(maps.Keys(fieldsOf(t))))))
		}
		if value != nil {
			object[key] = value
		}
	}
	if !w.spend(0) {
		return nil
	}
	return encode(object)
}

func (w walker) mapValue(node *yaml.Node, t reflect.Type, path *field.Path) json.RawMessage {
	switch {
	case !isNull(dealias(node)):
		return w.value(node, t, path)
	case t == reflect.TypeFor[json.RawMessage]():
		return nil
	case t.Kind() == reflect.String:
		return w.fail(path, `has no value; write "" for empty text, and quote null to mean the word`)
	}
	return w.fail(path, "has no value; give it one, or remove it")
}

// entries returns a mapping's values by key, with those of its merge keys (<<).
func (w walker) entries(node *yaml.Node, path *field.Path) map[string]*yaml.Node {
	entries := map[string]*yaml.Node{}
	var merged []*yaml.Node
	for pair := range slices.Chunk(node.Content, 2) {
		switch key, value := dealias(pair[0]), dealias(pair[1]); {
		case !w.spend(len(key.Value)):
			return nil
		case key.Kind != yaml.ScalarNode:
			w.fail(path, "has a key that is not text")
		case key.ShortTag() == tagMerge && value.Kind == yaml.SequenceNode:
			merged = append(merged, value.Content...)
		case key.ShortTag() == tagMerge:
			merged = append(merged, value)
		case entries[key.Value] != nil:
			w.fail(path.Child(key.Value), "is given twice; remove one")
		default:
			w.checkSpelling(key, path.Key(key.Value))
			entries[key.Value] = value
		}
	}
	w.spend(valueCost * len(merged))
	for _, source := range merged {
		inner := w
		if source = dealias(source); source.Kind != yaml.MappingNode {
			w.fail(path, "merges (<<) a value that is not an object")
		} else if inner.descend(source) {
			for key, value := range inner.entries(source, path) {
				if entries[key] == nil {
					entries[key] = value
				}
			}
		}
	}
	return entries
}

func (w walker) list(node *yaml.Node, t reflect.Type, path *field.Path) json.RawMessage {
	node, err := w.container(node, yaml.SequenceNode)
	if err != nil {
		return w.fail(path, "%v", err)
	}
	// An empty object takes two bytes to write, and up to a thousand once it is decoded.
	if !w.spend(len(node.Content) * int(t.Size())) {
		return nil
	}
	// A bad item becomes null, so that later errors name the right index.
	items := make([]json.RawMessage, len(node.Content))
	for i, item := range node.Content {
		if isNull(dealias(item)) {
			w.fail(path.Index(i), "is empty; remove it")
		}
		items[i] = w.value(item, t, path.Index(i))
	}
	if !w.spend(0) {
		return nil
	}
	return encode(items)
}

func (w walker) scalar(node *yaml.Node, t reflect.Type, path *field.Path) json.RawMessage {
	// A list or an object has no Value, so it fails each of the parsers.
	text := strings.TrimSpace(node.Value)
	switch zero := reflect.Zero(t); {
	case t.Kind() == reflect.String && node.Kind != yaml.ScalarNode:
		return w.fail(path, "must be text; put quotes around it, or use a | block")
	case t.Kind() == reflect.String && w.respelled && node.ShortTag() == tagFloat:
		return w.fail(path, "was read as a number, which may have changed its spelling; put quotes around it")
	case t.Kind() == reflect.String:
		w.checkSpelling(node, path)
		return w.text(node.Value)
	case t.Kind() == reflect.Bool:
		// The words of YAML 1.1, which kubectl and the engines speak.
		switch strings.ToLower(text) {
		case "true", "yes", "on":
			return encode(true)
		case "false", "no", "off":
			return encode(false)
		}
		return w.fail(path, "must be true or false")
	case zero.CanInt():
		if n, ok := parseInt(node, text); ok && !zero.OverflowInt(n) {
			return encode(n)
		}
		return w.fail(path, "must be a whole number")
	case zero.CanFloat():
		if n, err := strconv.ParseFloat(text, 64); err == nil && !math.IsInf(n, 0) && !math.IsNaN(n) {
			return encode(n)
		}
		return w.fail(path, "must be a number, such as 1 or 0.5")
	}
	return w.fail(path, "is not supported")
}

// checkSpelling finds text that an engine will not hand on as it is written. It cannot be found later:
// by then 007 is 7 and "on" is true.
func (w walker) checkSpelling(node *yaml.Node, path *field.Path) {
	if !w.ParsedByEngine || node.Style != 0 || strings.ContainsAny(node.Value, " \n") {
		return
	}
	parsed, err := k8syaml.YAMLToJSON([]byte(node.Value))
	if err == nil && !bytes.ContainsAny(parsed[:1], `"{[`) && (string(parsed) != node.Value || bytes.ContainsAny(parsed, ".+")) {
		w.fail(path, "will be read as a number or a boolean, which changes its spelling; put quotes around it")
	}
}

// parseInt reads a bare integer as YAML does (0644 is octal, as in kubectl), and text as decimal.
func parseInt(node *yaml.Node, text string) (int64, bool) {
	var n int64
	if node.ShortTag() == tagInt {
		err := node.Decode(&n)
		return n, err == nil
	}
	n, err := strconv.ParseInt(strings.TrimSuffix(text, ".0"), 10, 64)
	return n, err == nil
}

// untyped converts a value that no Go type describes.
func (w walker) untyped(node *yaml.Node, path *field.Path) json.RawMessage {
	switch tag := node.ShortTag(); {
	case node.Kind == yaml.MappingNode:
		return w.object(node, reflect.TypeFor[map[string]json.RawMessage](), path)
	case node.Kind == yaml.SequenceNode:
		return w.list(node, reflect.TypeFor[json.RawMessage](), path)
	case tag == tagBool:
		return w.scalar(node, reflect.TypeFor[bool](), path)
	case (tag == tagInt || tag == tagFloat) && json.Valid([]byte(node.Value)):
		return json.RawMessage(node.Value)
	}
	return w.text(node.Value)
}

const quantityAdvice = "must be a quantity, such as 2, 500m or 4Gi"

var hugeExponent = regexp.MustCompile(`[eE][-+]?0*[1-9]\d\d`)

func explain(err error) string {
	if strings.Contains(err.Error(), "quantities must match") || strings.Contains(err.Error(), "unable to parse quantity") {
		return quantityAdvice
	}
	return err.Error()
}

func encode[T any](value T) json.RawMessage {
	encoded, _ := json.Marshal(value) //nolint:errchkjson // only text, finite numbers and valid JSON get here
	return encoded
}
