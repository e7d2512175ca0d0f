package manifest

import (
	"errors"
	"slices"
	"strings"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/internal/strict/yamlnode"
)

// Finding is the result of checking one step, one configuration, or a file that has neither.
type Finding struct {
	File string `json:"file"`
	// Name says where in the file, unless that is just the step.
	Name string `json:"name,omitempty"`
	// Step is the effective step, if it has no mistakes.
	Step *spec.Spec `json:"step,omitempty"`
	// Unresolved are the fields that were not judged, because the engine has yet to fill them in.
	Unresolved []string `json:"unresolved,omitempty"`
	Mistakes   []string `json:"mistakes,omitempty"`
	// Warnings are about what is allowed, but may not do what is meant.
	Warnings []string `json:"warnings,omitempty"`

	// Line is where it begins in the file, or 0.
	Line int `json:"-"`
	// Aside is set if the finding only holds warnings about the object around some steps.
	Aside bool `json:"-"`
}

// expansion is how many times its own size the steps in a file may take once they are decoded.
const expansion = 32

// Validate checks all steps in a file. config may be nil.
func Validate(file string, text []byte, platform *config.Config) []Finding {
	findings, err := validate(file, text, platform)
	if err != nil {
		return []Finding{{File: file, Mistakes: errorsOf(err)}}
	}
	return findings
}

func validate(file string, text []byte, platform *config.Config) ([]Finding, error) {
	documents, err := Parse(text, BudgetFor(text))
	if err != nil {
		return nil, err
	} else if len(documents) == 0 {
		return nil, errors.New("the file is empty")
	}
	var findings []Finding
	// Aliases in YAML that is held as text only show as each step is read.
	budget := max(2*strict.MaxExpanded, expansion*len(text))
	lines, bareConfigs := strings.Split(string(text), "\n"), 0
	for _, document := range documents {
		if isConfig(document) {
			finding, size := checkConfig(file, document)
			if !yamlnode.IsObject(document) {
				if bareConfigs++; bareConfigs > 1 {
					finding.Warnings = append(finding.Warnings, "this is "+secondConfig)
				}
			}
			if findings, budget = append(findings, finding), budget-size; budget < 0 {
				return nil, ErrTooLarge
			}
			continue
		}
		if warnings := Warnings(document); len(warnings) > 0 {
			findings = append(findings, Finding{File: file, Name: yamlnode.Name(document), Warnings: warnings, Line: document.Line, Aside: true})
		}
		for _, step := range Steps(document) {
			step.Draft.Lines = lines
			finding, size := checkStep(file, step, platform)
			if findings, budget = append(findings, finding), budget-size; budget < 0 {
				return nil, ErrTooLarge
			}
		}
	}
	return findings, nil
}

// checkStep also returns the bytes that the step takes once it is decoded.
func checkStep(file string, step registry.FoundStep, platform *config.Config) (Finding, int) {
	finding := Finding{File: file, Name: step.Name, Line: step.Line}
	if step.Error != "" {
		finding.Mistakes = []string{step.Error}
		return finding, 0
	}
	if step.Draft.UnknownConfig = platform == nil; platform == nil {
		platform = &config.Config{}
	}
	review, err := platform.Review(step.Draft)
	if finding.Mistakes = errorsOf(err); err == nil {
		finding.Step = &review.Spec
	}
	finding.Warnings = slices.Concat(step.Warnings, review.Warnings)
	for _, path := range review.Unresolved {
		finding.Unresolved = append(finding.Unresolved, strings.Replace(path, strict.Root, "the whole step", 1))
	}
	return finding, review.Size
}

func errorsOf(err error) []string {
	if invalid, found := errors.AsType[*spec.InvalidError](err); found {
		return invalid.Mistakes
	} else if err != nil {
		return []string{err.Error()}
	}
	return nil
}
