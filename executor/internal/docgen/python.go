package main

import (
	"bytes"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/invopop/jsonschema"
)

const pythonIntroduction = `# Generated from the Go types in executor/spec by "make generate".
"""The types of a step's fields. Below the top, keys are as in YAML. A string may stand for any value, so that a parameter can fill it."""

from __future__ import annotations

from typing import Any, Literal, TypedDict
`

var capital = regexp.MustCompile(`[A-Z]`)

// python returns the module rayshare.fields. The step's own fields are keyword arguments there, and so in snake case.
func python(step *jsonschema.Schema) []byte {
	out, top := bytes.NewBufferString(pythonIntroduction), path.Base(step.Ref)
	var keys strings.Builder
	for _, name := range slices.Sorted(maps.Keys(step.Definitions)) {
		if definition := step.Definitions[name]; definition.Properties.Len() == 0 {
			fmt.Fprintf(out, "\n\n%s = dict[str, Any]\n", className(name))
			continue
		}
		fmt.Fprintf(out, "\n\nclass %s(TypedDict, total=False):\n", className(name))
		for property := step.Definitions[name].Properties.Oldest(); property != nil; property = property.Next() {
			key := property.Key
			if name == top {
				key = strings.ToLower(capital.ReplaceAllString(key, "_$0"))
				fmt.Fprintf(&keys, "    %q: %q,\n", key, property.Key)
			}
			fmt.Fprintf(out, "    %s: %s\n", key, pythonType(property.Value))
			if text := property.Value.Description; text != "" {
				fmt.Fprintf(out, "    \"\"%q\"\"\n", text)
			}
		}
	}
	fmt.Fprintf(out, "\n\nKEYS = {\n%s}\n", &keys)
	return out.Bytes()
}

func className(definition string) string {
	if definition == "Spec" {
		return "Step"
	}
	return strings.TrimSuffix(definition, "Spec")
}

func pythonType(schema *jsonschema.Schema) string {
	switch {
	case schema.Enum != nil:
		var values []string
		for _, value := range schema.Enum {
			values = append(values, strconv.Quote(fmt.Sprint(value)))
		}
		return "Literal[" + strings.Join(values, ", ") + "] | str"
	case schema.Ref != "":
		return className(path.Base(schema.Ref)) + " | str"
	case schema.Items != nil:
		return "list[" + pythonType(schema.Items) + "] | str"
	case schema.AdditionalProperties != nil:
		return "dict[str, " + pythonType(schema.AdditionalProperties) + "] | str"
	case schema.AnyOf != nil, schema.Type == "number":
		return "float | str"
	}
	if name, known := map[string]string{
		"string": "str", "integer": "int | str", "boolean": "bool | str", "object": "dict[str, Any] | str",
	}[schema.Type]; known {
		return name
	}
	return "Any"
}
