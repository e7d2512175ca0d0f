package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/engines"
	"github.com/rayshare/rayshare/internal/lib/strict"
	"github.com/rayshare/rayshare/internal/lib/yamlnode"
	"github.com/rayshare/rayshare/internal/manifest"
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
	// Warnings are about what is allowed, but may not do what is meant.
	Warnings []string `json:"warnings,omitempty"`

	line int
	// aside is set if the finding only holds warnings about the object around some steps.
	aside bool
}

// expansion is how many times its own size the steps in a file may take once they are decoded.
const expansion = 32

// Validate checks all steps in a file. config may be nil.
func Validate(file string, text []byte, config *executor.Config) []Finding {
	findings, err := validate(file, text, config)
	if err != nil {
		return []Finding{{File: file, Mistakes: errorsOf(err)}}
	}
	return findings
}

func validate(file string, text []byte, config *executor.Config) ([]Finding, error) {
	documents, err := manifest.Parse(text, manifest.BudgetFor(text))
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
				return nil, manifest.ErrTooLarge
			}
			continue
		}
		if warnings := manifest.Warnings(document); len(warnings) > 0 {
			findings = append(findings, Finding{File: file, Name: yamlnode.Name(document), Warnings: warnings, line: document.Line, aside: true})
		}
		for _, step := range manifest.Steps(document) {
			step.Draft.Lines = lines
			finding, size := checkStep(file, step, config)
			if findings, budget = append(findings, finding), budget-size; budget < 0 {
				return nil, manifest.ErrTooLarge
			}
		}
	}
	return findings, nil
}

// checkStep also returns the bytes that the step takes once it is decoded.
func checkStep(file string, step engines.FoundStep, config *executor.Config) (Finding, int) {
	finding := Finding{File: file, Name: step.Name, line: step.Line}
	if step.Error != "" {
		finding.Mistakes = []string{step.Error}
		return finding, 0
	}
	if step.Draft.UnknownConfig = config == nil; config == nil {
		config = &executor.Config{}
	}
	review, err := config.Review(step.Draft)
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
	if invalid, found := errors.AsType[*executor.InvalidError](err); found {
		return invalid.Mistakes
	} else if err != nil {
		return []string{err.Error()}
	}
	return nil
}

// PrintFindings writes a line for each mistake, warning and good step, in the form that editors follow.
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
		for _, warning := range finding.Warnings {
			text.WriteString(place + ": warning: " + warning + "\n")
		}
		lines := finding.Mistakes
		if len(lines) == 0 && len(finding.Unresolved) > 0 {
			lines = []string{"ok, apart from the parameters in " + strings.Join(finding.Unresolved, ", ")}
		} else if len(lines) == 0 && !finding.aside {
			lines = []string{"ok"}
		}
		for _, line := range lines {
			text.WriteString(place + ": " + line + "\n")
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}
