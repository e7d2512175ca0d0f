// Package convert rewrites RayJobs as steps. It works on the YAML itself, so that comments, order
// and spellings stay as their author had them.
package convert

import (
	"bytes"
	"errors"
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/manifest"
	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/strict/yamlnode"
)

// file is the state of one file's conversion.
type file struct {
	budget   *manifest.Budget
	warnings []string
	// usedOutputs are the names of the output parameters that anything in the file refers to.
	usedOutputs map[string]bool
	// commentLines say where each comment first stands.
	commentLines map[string]int

	convertedRayJobs, convertedTemplates, leftRayJobs int
}

// converter works on one place in a file.
type converter struct {
	*file
	place string
}

func (c converter) warn(path, format string, args ...any) {
	c.warnings = append(c.warnings, c.place+": "+path+": "+fmt.Sprintf(format, args...))
}

// leave is warn for a RayJob that is not converted.
func (c converter) leave(path, format string, args ...any) {
	c.leftRayJobs++
	c.warn(path, format, args...)
}

// File returns text with its RayJobs converted, and a warning for each thing that did not carry over.
func File(text []byte) ([]byte, []string, error) {
	// YAML takes each of these for one line end.
	text = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text)))
	f := &file{budget: manifest.BudgetFor(text), usedOutputs: map[string]bool{}}
	documents, err := manifest.Parse(text, f.budget)
	if err != nil {
		return nil, nil, err
	}
	// The parser loses some comments at the end of a document.
	var unparsed, parsed []string
	f.commentLines, unparsed = scanComments(text)
	for _, document := range documents {
		parsed = append(parsed, manifest.Comments(document)...)
	}
	unparsed = missing(unparsed, parsed)
	for _, match := range outputReference.FindAllSubmatch(text, -1) {
		f.usedOutputs[string(match[1])] = true
	}
	for _, document := range documents {
		if isRayJob(document) && *f.budget >= 0 {
			converter{f, yamlnode.Name(document)}.rayJob(document)
		} else {
			f.templates(document, nil)
		}
	}
	switch converted := f.convertedRayJobs + f.convertedTemplates; {
	case *f.budget < 0:
		return nil, nil, manifest.ErrTooLarge
	case converted == 0 && f.leftRayJobs > 0:
		return nil, f.warnings, errors.New("no RayJob here can be converted; the warnings say why")
	case converted == 0:
		return nil, f.warnings, errors.New(`there is no RayJob here, as a manifest, in a resource template or under the plugin key "ray"`)
	}
	var kept []*yaml.Node
	for _, document := range documents {
		// A step's file holds nothing else, whereas a workflow's may.
		if f.convertedTemplates == 0 && yamlnode.IsObject(document) {
			f.warnings = append(f.warnings, yamlnode.Name(document)+": is no RayJob, and is left out; apply it as before")
		} else {
			kept = append(kept, document)
		}
	}
	converted, err := encode(kept)
	for _, comment := range unparsed {
		converted = append(converted, comment+"\n"...)
	}
	return converted, f.warnings, err
}

// rayJob converts a document in place.
func (c converter) rayJob(document *yaml.Node) {
	comments := manifest.Comments(document)
	foot := document.FootComment
	*document = *c.step(document, false)
	document.FootComment = foot
	document.HeadComment = c.lost(comments, document)
	c.check(config.Draft{Node: document, Source: spec.Source{LocalFiles: true}})
	c.convertedRayJobs++
}

func isRayJob(node *yaml.Node) bool {
	return yamlnode.Text(node, "kind") == "RayJob" && strings.HasPrefix(yamlnode.Text(node, "apiVersion"), "ray.io/")
}

// check passes on what validation has to say about a converted step.
func (c converter) check(draft config.Draft) {
	draft.UnknownConfig = true
	_, _, err := config.Config{}.Check(draft)
	if invalid, found := errors.AsType[*spec.InvalidError](err); found {
		for _, mistake := range invalid.Mistakes {
			c.warn("the step needs mending", "%s", mistake)
		}
	}
}

func encode(documents []*yaml.Node) ([]byte, error) {
	texts := make([][]byte, len(documents))
	for i, document := range documents {
		yamlnode.Walk(document, func(node *yaml.Node) bool {
			// The encoder does not fold every text back to what it read.
			if node.Style == yaml.FoldedStyle {
				node.Style = yaml.LiteralStyle
			}
			return true
		})
		var out bytes.Buffer
		encoder := yaml.NewEncoder(&out)
		encoder.SetIndent(2)
		if err := errors.Join(encoder.Encode(document), encoder.Close()); err != nil {
			return nil, err
		}
		texts[i] = withComments(out.Bytes(), manifest.Comments(document))
	}
	return bytes.Join(texts, []byte("---\n")), nil
}
