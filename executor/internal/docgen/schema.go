package main

import (
	"encoding/json"
	"go/ast"
	"reflect"
	"strings"
	"unicode"

	"github.com/invopop/jsonschema"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/sharing"
)

const module = "github.com/rayshare/rayshare"

func newReflector() (*jsonschema.Reflector, error) {
	reflector := &jsonschema.Reflector{Anonymous: true, RequiredFromJSONSchemaTags: true}
	// The configuration refers to the step's type only through strict.Deferred.
	reflector.Mapper = func(t reflect.Type) *jsonschema.Schema {
		if t == reflect.TypeFor[strict.Deferred[spec.Spec]]() {
			return &jsonschema.Schema{Ref: "step.schema.json", Title: "step fields"}
		}
		return special(t)
	}
	if err := reflector.AddGoComments(module, "executor"); err != nil {
		return nil, err
	}
	for name, comment := range reflector.CommentMap {
		reflector.CommentMap[name] = withoutName(comment)
	}
	return reflector, nil
}

// withoutName turns "Image is the image of all pods." into "The image of all pods."
func withoutName(comment string) string {
	words := strings.Fields(comment)
	if len(words) < 3 || !ast.IsExported(words[0]) {
		return comment
	}
	if words = words[1:]; words[0] == "is" || words[0] == "are" {
		words = words[1:]
	}
	text := []rune(strings.Join(words, " "))
	text[0] = unicode.ToUpper(text[0])
	return string(text)
}

func enum[T ~string](values ...T) *jsonschema.Schema {
	schema := &jsonschema.Schema{Type: "string"}
	for _, value := range values {
		schema.Enum = append(schema.Enum, string(value))
	}
	return schema
}

// special describes the types that reflection would get wrong. Kubernetes' own are left open: their
// schemas are large, and rayshare validate checks them.
func special(t reflect.Type) *jsonschema.Schema {
	switch t {
	case reflect.TypeFor[spec.Duration](), reflect.TypeFor[spec.KeepDuration]():
		return &jsonschema.Schema{Title: "duration", AnyOf: []*jsonschema.Schema{{Type: "string"}, {Type: "integer", Maximum: "0"}}}
	case reflect.TypeFor[resource.Quantity]():
		return &jsonschema.Schema{Title: "quantity", AnyOf: []*jsonschema.Schema{{Type: "string"}, {Type: "number"}}}
	case reflect.TypeFor[json.RawMessage]():
		return &jsonschema.Schema{Title: "Ray's own"}
	case reflect.TypeFor[sharing.Scope]():
		return enum(sharing.ScopeLabels, sharing.ScopeRun, sharing.ScopeStep)
	case reflect.TypeFor[spec.KeepPolicy]():
		return enum(spec.KeepNever, spec.KeepOnFailure, spec.KeepAlways)
	case reflect.TypeFor[spec.LeftoversPolicy]():
		return enum(spec.LeftoversKeep, spec.LeftoversRemove)
	case reflect.TypeFor[spec.AuthMode]():
		return enum(spec.AuthToken, spec.AuthNone)
	case reflect.TypeFor[spec.SubmitterMode]():
		return enum(spec.SubmitFromPod, spec.SubmitInline)
	}
	if t.Kind() == reflect.Struct && t.PkgPath() != module+"/executor/spec" && t.PkgPath() != module+"/executor/config" {
		// A strict.Deferred is named after the type that it holds.
		name := strings.TrimSuffix(t.Name(), "]")
		return &jsonschema.Schema{Type: "object", Title: name[strings.LastIndex(name, ".")+1:]}
	}
	return nil
}

// loosen lets text stand for any value, and any scalar for text, as rayshare does: engines fill
// parameters in as text, and a bare 3 is a fine value for a variable.
func loosen(schema *jsonschema.Schema) {
	for _, definition := range schema.Definitions {
		for property := definition.Properties.Oldest(); property != nil; property = property.Next() {
			loosenValue(property.Value)
		}
	}
}

func loosenValue(schema *jsonschema.Schema) {
	if schema == nil {
		return
	}
	loosenValue(schema.Items)
	loosenValue(schema.AdditionalProperties)
	exact := *schema
	exact.Description = ""
	switch {
	case schema.Enum != nil:
		*schema = jsonschema.Schema{Description: schema.Description, AnyOf: []*jsonschema.Schema{&exact, {Type: "string", Pattern: `\{\{|\$\(`}}}
	case schema.Type == "string":
		*schema = jsonschema.Schema{Description: schema.Description, AnyOf: []*jsonschema.Schema{&exact, {Type: "number"}, {Type: "boolean"}}}
	case schema.Type != "" || schema.Ref != "":
		*schema = jsonschema.Schema{Description: schema.Description, AnyOf: []*jsonschema.Schema{&exact, {Type: "string"}}}
	}
}
