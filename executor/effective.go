package executor

import (
	"cmp"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/internal/strict"
)

// Source is the text of a step.
type Source struct {
	// Text is YAML or JSON.
	Text []byte
	// FromEngine is set if Text is JSON that an engine made of its author's YAML. Numbers have lost
	// their spelling on the way, so one with a fraction is refused where text is expected.
	FromEngine bool
	// Entrypoint, if set, is the step's entrypoint, given apart from Text so that it needs no quoting.
	Entrypoint string
	// LocalFiles is set if the runtime environment may name this process's files. It takes a Step.JobLog.
	LocalFiles bool
}

// Draft is a step as it stands in a file, before an engine has seen it.
type Draft struct {
	Source
	// Node, if set, is the step in place of Text.
	Node *yaml.Node
	// Parameter matches what the engine will replace. Values with a match are not judged.
	Parameter *regexp.Regexp
	// ParsedByEngine is set if the engine will read the YAML itself, and so change how some values are spelled.
	ParsedByEngine bool
	// UnknownConfig is set if the platform's configuration is not at hand, so that what it could supply is not missed.
	UnknownConfig bool
}

// Effective returns the step that source asks for: the built-in defaults, the platform's defaults,
// the profile and source itself, of which later ones win. Its error is an *InvalidError.
func (c Config) Effective(source Source) (Spec, error) {
	spec, _, err := c.Check(Draft{Source: source})
	return spec, err
}

// Check is Effective for a draft. It also returns the paths of the values that it could not judge.
func (c Config) Check(draft Draft) (Spec, []string, error) {
	const subject = "step"
	step, read := draft.read()
	if step.IsZero() {
		return Spec{}, read.Unresolved, invalid(subject, read.Errors...)
	}
	own, _ := step.Decode()
	profile, mistake := c.profileFor(own)
	incomplete := draft.UnknownConfig || read.Covers("profile")
	if mistake != nil && !incomplete {
		return Spec{}, read.Unresolved, invalid(subject, append(read.Errors, mistake)...)
	}
	spec, err := merge(c.Defaults, profile, step)
	if err != nil {
		return Spec{}, read.Unresolved, invalid(subject, append(read.Errors, strict.Mistake(nil, "%v", err))...)
	}
	errs := slices.Concat(read.Errors, spec.dropWhatExistingExcludes(own))
	c.Limits.lowerDefaults(&spec)
	spec.applyDefaults()
	for _, mistake := range slices.Concat(spec.validate(), spec.RuntimeEnv.validateFiles(draft.LocalFiles), c.Limits.check(spec)) {
		missing := mistake.Type == field.ErrorTypeRequired
		switch {
		// A value that could not be read is missing now, which is no second mistake.
		case read.Covers(mistake.Field):
		case missing && mistake.Field == "entrypoint" && (read.Covers("prewarm") || read.Covers("python") || incomplete && own.Profile != ""):
		case missing && mistake.Field != "entrypoint" && (incomplete || read.Touches("cluster")):
		case strings.HasSuffix(mistake.Field, "].replicas") && read.Touches(strings.TrimSuffix(mistake.Field, ".replicas")):
		default:
			errs = append(errs, mistake)
		}
	}
	return spec, read.Unresolved, invalid(subject, errs...)
}

// read returns the draft as JSON, which is absent if the text cannot be parsed at all.
func (d Draft) read() (strict.Deferred[Spec], strict.Result) {
	parse := strict.ParseYAML
	if d.FromEngine {
		parse = strict.ParseJSON
	}
	document, err := parse(d.Text)
	if d.Node != nil {
		document, err = strict.Document{Node: d.Node}, nil
	}
	if err != nil && d.hasParameterLine() {
		return strict.Deferred[Spec]{}, strict.Result{Unresolved: []string{strict.Root}}
	} else if err != nil {
		return strict.Deferred[Spec]{}, strict.Result{Errors: field.ErrorList{strict.Mistake(nil, "%v", err)}}
	}
	document.Parameter, document.ParsedByEngine = d.Parameter, d.ParsedByEngine
	read := strict.Normalize[Spec](document)
	step := strict.Deferred[Spec]{RawMessage: read.JSON}
	if d.Entrypoint == "" {
		return step, read
	}
	// A Task hands on a param that may turn out empty.
	if d.isParameter(d.Entrypoint) {
		read.Unresolved = append(read.Unresolved, "entrypoint")
		return step, read
	}
	if own, _ := step.Decode(); own.Entrypoint != "" {
		read.Errors = append(read.Errors, strict.Mistake(field.NewPath("entrypoint"), "is given both in the step and apart from it; remove one"))
	}
	if step.RawMessage, err = withEntrypoint(read.JSON, d.Entrypoint); err != nil {
		read.Errors = append(read.Errors, strict.Mistake(nil, "%v", err))
	}
	return step, read
}

// hasParameterLine reports whether a parameter stands for whole lines, so that the text is no YAML yet.
func (d Draft) hasParameterLine() bool {
	return slices.ContainsFunc(strings.Split(string(d.Text), "\n"), d.isParameter)
}

func (d Draft) isParameter(text string) bool {
	text = strings.TrimSpace(text)
	return d.Parameter != nil && text != "" && d.Parameter.FindString(text) == text
}

func (c Config) profileFor(step Spec) (strict.Deferred[Spec], *field.Error) {
	defaults, _ := c.Defaults.Decode()
	name := cmp.Or(step.Profile, defaults.Profile, defaultProfile)
	profile, found := c.Profiles[name]
	if !found && name != defaultProfile {
		return profile, strict.Mistake(field.NewPath("profile"), "the ConfigMap %s has no profile %q; %s",
			configMapName, name, strict.Suggest(name, slices.Sorted(maps.Keys(c.Profiles))))
	}
	return profile, nil
}

// dropWhatExistingExcludes removes the settings that somebody else's cluster is not subject to.
// The platform's go quietly, and the step's own are mistakes.
func (s *Spec) dropWhatExistingExcludes(own Spec) field.ErrorList {
	if s.Cluster.Existing == "" {
		return nil
	}
	var m mistakes
	const advice = "does not apply to cluster.existing, which rayshare neither changes nor deletes; remove it"
	m.addIf(!reflect.ValueOf(own.Sharing).IsZero(), field.NewPath("sharing"), advice)
	m.addIf(own.Queue != QueueSpec{}, field.NewPath("queue"), advice)
	m.addIf(own.Cluster.Auth != "", field.NewPath("cluster", "auth"), advice)
	s.Sharing, s.Queue, s.Cluster.Auth = SharingSpec{}, QueueSpec{}, ""
	return field.ErrorList(m)
}
