package manifest

import (
	"errors"
	"fmt"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/internal/strict/yamlnode"
)

const secondConfig = "a second configuration, and only one can apply; merge them, or keep one"

// ReadConfig reads a platform's configuration: config.yaml itself, or the ConfigMap that holds it.
func ReadConfig(text []byte) (config.Config, error) {
	documents, err := Parse(text, BudgetFor(text))
	if err != nil {
		return config.Config{}, err
	}
	var configs []config.Config
	for _, document := range documents {
		// Other objects and steps may share the file. Anything else is meant as configuration.
		if !isConfig(document) && (yamlnode.IsObject(document) || hasJob(document)) {
			continue
		}
		platform, err := parseConfig(document)
		// The chart renders the same ConfigMap for each namespace.
		if len(configs) > 0 && (err != nil || !reflect.DeepEqual(platform, configs[0])) {
			return config.Config{}, fmt.Errorf("line %d begins %s", document.Line, secondConfig)
		} else if err != nil {
			return config.Config{}, err
		}
		configs = append(configs, platform)
	}
	switch {
	case len(configs) > 0:
		return configs[0], configs[0].Validate()
	case slices.ContainsFunc(documents, yamlnode.IsObject):
		return config.Config{}, errors.New("there is no ConfigMap called rayshare here; give that, or the config.yaml in it")
	}
	return config.Parse(text)
}

func hasJob(document *yaml.Node) bool {
	return yamlnode.HasAny(document, "entrypoint", "python", "prewarm")
}

func isConfig(document *yaml.Node) bool {
	if yamlnode.IsObject(document) {
		return yamlnode.Text(document, "kind") == "ConfigMap" && yamlnode.Text(document, "metadata", "name") == "rayshare"
	}
	return yamlnode.HasAny(document, "defaults", "profiles", "limits", "standby", "sharedStorage") && !hasJob(document)
}

func parseConfig(document *yaml.Node) (config.Config, error) {
	if !yamlnode.IsObject(document) {
		text, err := yaml.Marshal(document)
		if err != nil {
			return config.Config{}, err
		}
		return config.Parse(text)
	}
	data := map[string]string{}
	for key, value := range yamlnode.Entries(yamlnode.Get(document, "data")) {
		if data[key] = value.Value; value.Kind != yaml.ScalarNode {
			return config.Config{}, fmt.Errorf(`data[%s]: must be text; write "%[1]s: |"`, key)
		}
	}
	return config.ParseConfigMap(data)
}

// checkConfig also returns the bytes that the configuration takes with its aliases written out.
func checkConfig(file string, document *yaml.Node) (Finding, int) {
	finding := Finding{File: file, Name: "configuration", Line: document.Line}
	config, err := parseConfig(document)
	if err == nil {
		err = config.Validate()
	}
	if finding.Mistakes = errorsOf(err); err == nil {
		finding.Warnings = config.Warnings()
		for key := range yamlnode.Entries(yamlnode.Get(document, "data")) {
			if key != "config.yaml" {
				finding.Warnings = append(finding.Warnings, "data["+key+"]: is ignored; rayshare reads only config.yaml")
			}
		}
	}
	size := len(config.Defaults.RawMessage)
	for _, profile := range config.Profiles {
		size += len(profile.RawMessage)
	}
	return finding, size
}
