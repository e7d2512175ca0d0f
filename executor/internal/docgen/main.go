// Command docgen writes the JSON Schemas and the field reference from the Go types of a step and of
// the configuration. Run it from the repository's root, with: make generate
package main

import (
	"encoding/json"
	"fmt"
	"os"

	"github.com/invopop/jsonschema"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/spec"
)

func main() {
	files, err := generate()
	for path, text := range files {
		if err == nil {
			err = os.WriteFile(path, text, 0o644) //nolint:gosec // these are public documents
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "docgen:", err)
		os.Exit(1)
	}
}

// generate returns the generated files by their paths.
func generate() (map[string][]byte, error) {
	reflector, err := newReflector()
	if err != nil {
		return nil, err
	}
	step, config := reflector.Reflect(spec.Spec{}), reflector.Reflect(config.Config{})
	files := map[string][]byte{"docs/reference.md": reference(step, config), "python/rayshare/fields.py": python(step)}
	for path, schema := range map[string]*jsonschema.Schema{"docs/step.schema.json": step, "docs/config.schema.json": config} {
		loosen(schema)
		text, err := json.MarshalIndent(schema, "", " ")
		if err != nil {
			return nil, err
		}
		files[path] = append(text, '\n')
	}
	return files, nil
}
