package main

import (
	"bytes"
	"cmp"
	"fmt"
	"path"
	"strings"

	"github.com/invopop/jsonschema"
)

const referenceIntroduction = `<!-- Generated from the Go types in executor/spec and executor/config by "make generate". -->
# Field reference

A step has exactly one of ` + "`entrypoint`, `python` and `prewarm`" + `. All else is optional.
[Writing steps](steps.md) has the rules for values and for merging. For editors, there are
[step.schema.json](step.schema.json) and [config.schema.json](config.schema.json).
`

// reference returns a table for each of rayshare's own object types.
func reference(step, config *jsonschema.Schema) []byte {
	out := bytes.NewBufferString(referenceIntroduction)
	section(out, step.Definitions, step, "The step", "")
	section(out, config.Definitions, config, "The ConfigMap rayshare", "")
	return out.Bytes()
}

func section(out *bytes.Buffer, definitions jsonschema.Definitions, reference *jsonschema.Schema, title, prefix string) {
	fmt.Fprintf(out, "\n## %s\n\n| Field | Type | Meaning |\n|---|---|---|\n", title)
	var below []func()
	for property := definitions[path.Base(reference.Ref)].Properties.Oldest(); property != nil; property = property.Next() {
		name, value := prefix+property.Key, property.Value
		fmt.Fprintf(out, "| `%s` | %s | %s |\n", property.Key, typeName(value), value.Description)
		if value.Items != nil {
			name, value = name+"[]", value.Items
		}
		if strings.HasPrefix(value.Ref, "#") {
			below = append(below, func() { section(out, definitions, value, name, name+".") })
		}
	}
	for _, write := range below {
		write()
	}
}

func typeName(schema *jsonschema.Schema) string {
	switch {
	case schema.Items != nil:
		return "list of " + typeName(schema.Items)
	case schema.AdditionalProperties != nil:
		return "map of " + typeName(schema.AdditionalProperties)
	}
	return cmp.Or(schema.Title, schema.Type, "object")
}
