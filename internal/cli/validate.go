package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/manifest"
	"github.com/rayshare/rayshare/internal/strict"
)

// Finding is the result of checking one step, one configuration, or a file that has neither.
type Finding struct {
	File string `json:"file"`
	// Name says where in the file, unless that is just the step.
	Name string `json:"name,omitempty"`
	// Step is the effective step, if it has no mistakes.
	Step *executor.Spec `json:"step,omitempty"`
	// Unresolved are the fields that were not judged, because the engine has yet to fill them in.
	Unresolved []string `json:"unresolved,omitempty"`
	Mistakes   []string `json:"mistakes,omitempty"`

	line int
}

// ReadConfig reads a platform's configuration: config.yaml itself, or the ConfigMap that holds it.
func ReadConfig(text []byte) (executor.Config, error) {
	documents, _ := manifest.Parse(text)
	for _, document := range documents {
		if isConfig(document) {
			return parseConfig(document)
		}
	}
	if slices.ContainsFunc(documents, manifest.IsObject) {
		return executor.Config{}, errors.New("there is no ConfigMap called rayshare here; give that, or the config.yaml in it")
	}
	return executor.ParseConfig(text)
}

func isConfig(document *yaml.Node) bool {
	if manifest.IsObject(document) {
		return manifest.Text(document, "kind") == "ConfigMap" && manifest.Text(document, "metadata", "name") == "rayshare"
	}
	has := func(keys ...string) bool {
		return slices.ContainsFunc(keys, func(key string) bool { return manifest.Get(document, key) != nil })
	}
	return has("defaults", "profiles", "limits") && !has("entrypoint", "python", "prewarm")
}

func parseConfig(document *yaml.Node) (executor.Config, error) {
	if !manifest.IsObject(document) {
		text, err := yaml.Marshal(document)
		if err != nil {
			return executor.Config{}, err
		}
		return executor.ParseConfig(text)
	}
	data := map[string]string{}
	for key, value := range manifest.Entries(manifest.Get(document, "data")) {
		if data[key] = value.Value; value.Kind != yaml.ScalarNode {
			return executor.Config{}, fmt.Errorf(`data[%s]: must be text; write "%[1]s: |"`, key)
		}
	}
	return executor.ParseConfigMap(data)
}

// Validate checks all steps in a file. config may be nil.
func Validate(file string, text []byte, config *executor.Config) []Finding {
	documents, err := manifest.Parse(text)
	if err == nil && len(documents) == 0 {
		err = errors.New("the file is empty")
	}
	if err != nil {
		return []Finding{{File: file, Mistakes: mistakesOf(err)}}
	}
	var findings []Finding
	for _, document := range documents {
		if isConfig(document) {
			own, err := parseConfig(document)
			if err == nil {
				err = own.Validate()
			}
			findings = append(findings, Finding{File: file, Name: "configuration", Mistakes: mistakesOf(err), line: document.Line})
			continue
		}
		for _, step := range manifest.Steps(document) {
			findings = append(findings, check(file, step, config))
		}
	}
	return findings
}

func check(file string, step manifest.Step, config *executor.Config) Finding {
	finding := Finding{File: file, Name: step.Name, line: step.Line}
	if step.Mistake != "" {
		finding.Mistakes = []string{step.Mistake}
		return finding
	}
	if step.Draft.UnknownConfig = config == nil; config == nil {
		config = &executor.Config{}
	}
	spec, unresolved, err := config.Check(step.Draft)
	if finding.Mistakes = mistakesOf(err); err == nil {
		finding.Step = &spec
	}
	for _, path := range unresolved {
		finding.Unresolved = append(finding.Unresolved, strings.Replace(path, strict.Root, "the whole step", 1))
	}
	return finding
}

func mistakesOf(err error) []string {
	if invalid, found := errors.AsType[*executor.InvalidError](err); found {
		return invalid.Mistakes
	} else if err != nil {
		return []string{err.Error()}
	}
	return nil
}

// PrintFindings writes a line for each mistake, in the form that editors follow, or for each good step.
func PrintFindings(out io.Writer, format Format, findings []Finding) error {
	if format != "" {
		return printData(out, format, append([]Finding{}, findings...))
	}
	var text strings.Builder
	for _, finding := range findings {
		place := finding.File
		if finding.line > 0 {
			place += fmt.Sprint(":", finding.line)
		}
		if finding.Name != "" {
			place += ": " + finding.Name
		}
		lines := finding.Mistakes
		if len(lines) == 0 && len(finding.Unresolved) > 0 {
			lines = []string{"ok, apart from the parameters in " + strings.Join(finding.Unresolved, ", ")}
		} else if len(lines) == 0 {
			lines = []string{"ok"}
		}
		for _, line := range lines {
			text.WriteString(place + ": " + line + "\n")
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}
