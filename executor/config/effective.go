package config

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/executor/validate"
	"github.com/rayshare/rayshare/internal/strict"
)

// Draft is a step as it stands in a file, before an engine has seen it.
type Draft struct {
	spec.Source
	// Node, if set, is the step in place of Text.
	Node *yaml.Node
	// Parameter matches what the engine will replace. Values with a match are not judged.
	Parameter *regexp.Regexp
	// ParsedByEngine is set if the engine will read the YAML itself, and so change how some values are spelled.
	ParsedByEngine bool
	// UnknownConfig is set if the platform's configuration is not at hand, so that what it could supply is not missed.
	UnknownConfig bool
	// Lines are those of the file that Node is from. They show what YAML has joined.
	Lines []string
	// FilesAtHand is set if the step is likely to run here, so that its local paths can be looked up.
	FilesAtHand bool
}

// Review is what can be said of a draft besides its mistakes.
type Review struct {
	// Spec is the effective step.
	Spec spec.Spec
	// Unresolved are the paths of the values that could not be judged.
	Unresolved []string
	// Warnings are about what is allowed, but may not do what is meant. Each begins with the path of a field.
	Warnings []string
	// Size is about how many bytes the draft takes once it is decoded.
	Size int
}

// maxWeighed is the most mistakes that are compared with each other to leave out mere consequences.
const maxWeighed = 200

// Effective returns the step that source asks for: the built-in defaults, the platform's defaults,
// the profile and source itself, of which later ones win. Its error is an *InvalidError.
func (c Config) Effective(source spec.Source) (spec.Spec, error) {
	merged, _, err := c.Check(Draft{Source: source})
	return merged, err
}

// Check is Effective for a draft. It also returns the paths of the values that it could not judge.
func (c Config) Check(draft Draft) (spec.Spec, []string, error) {
	merged, read, err := c.check(draft)
	return merged, read.Unresolved, err
}

// Review is Check, and also has warnings for a draft without mistakes.
func (c Config) Review(draft Draft) (Review, error) {
	merged, read, err := c.check(draft)
	review := Review{Spec: merged, Unresolved: read.Unresolved, Size: read.Size}
	if err == nil {
		warnings := validate.Warnings(merged, draft.FilesAtHand)
		// Without the configuration, a step that names no image is taken to have the platform's cluster.
		if !read.Partial && len(merged.Cluster.Forms()) > 0 &&
			(!draft.UnknownConfig || merged.Profile == "" && (merged.Cluster.Image != "" || !merged.Cluster.Spec.IsZero())) {
			warnings = append(warnings, validate.WarnOfNoResources(merged.Cluster)...)
		}
		warnings = slices.DeleteFunc(warnings, func(warning *field.Error) bool { return consequence(warning, read) })
		review.Warnings = strict.Describe(append(warnings, draft.joinedPython()...))
	}
	return review, err
}

func (c Config) check(draft Draft) (spec.Spec, strict.Result, error) {
	const subject = "step"
	step, read := draft.read()
	if step.IsZero() || read.Covers(strict.Root) && len(read.Errors) > 0 || len(read.Errors) > maxWeighed {
		return spec.Spec{}, read, spec.Invalid(subject, read.Errors...)
	}
	own, _ := step.Decode()
	// Merging is slow for large values, and would only add to this one.
	var tooLarge spec.Errors
	if validate.Size(own.RuntimeEnv, &tooLarge, field.NewPath("runtimeEnv")); len(tooLarge) > 0 {
		return spec.Spec{}, read, spec.Invalid(subject, append(read.Errors, tooLarge...)...)
	}
	profile, mistake := c.profileFor(own)
	incomplete := draft.UnknownConfig || read.Covers("profile")
	errs := read.Errors
	if mistake != nil && !incomplete {
		errs, incomplete = append(errs, mistake), true
	}
	merged, err := merge(c.Defaults, profile, step)
	if err != nil {
		return spec.Spec{}, read, spec.Invalid(subject, append(errs, strict.FieldError(nil, "%v", err))...)
	}
	errs = append(errs, validate.DropWhatExistingExcludes(&merged, own)...)
	if draft.Lends {
		errs = append(errs, validate.DropWhatLendingExcludes(&merged, own)...)
	}
	for _, mistake := range c.complete(&merged, draft.Source) {
		// The platform's defaults are unlikely to have the job, but a profile that is named may.
		mayCome := read.Partial || incomplete && (mistake.Field != "entrypoint" || own.Profile != "")
		if !consequence(mistake, read) && (mistake.Type != field.ErrorTypeRequired || !mayCome) {
			errs = append(errs, mistake)
		}
	}
	return merged, read, spec.Invalid(subject, errs...)
}

// complete fills in the built-in defaults, and returns the mistakes in the result.
func (c Config) complete(merged *spec.Spec, source spec.Source) field.ErrorList {
	c.Limits.lowerDefaults(merged)
	if source.Artifacts.Choose(merged.Files.ByReference).NeedsStore() || source.HasStore && merged.Files.HasCheckpoints(source.Artifacts) {
		merged.Submitter.DefaultResources(spec.MoverMemory)
	}
	merged.ApplyDefaults()
	if validate.IsOversized(merged.Cluster) {
		return field.ErrorList{strict.FieldError(field.NewPath("cluster"),
			"is larger than %d MiB once each group has the options for all pods; use fewer groups", strict.MaxExpanded>>20)}
	}
	errs := slices.Concat(validate.Step(merged), validate.Transfers(merged, source), validate.Needs(merged), c.Limits.check(*merged))
	// A step that fails anyway does not get to the CRD, and a typo may be why.
	if !source.AsksCRD || len(errs) > 0 {
		errs = append(validate.Typos(merged.Cluster), errs...)
	}
	return errs
}

// dependencies say, for the path of a mistake, which other values could make it right.
var dependencies = []struct{ mistake, others *regexp.Regexp }{
	{regexp.MustCompile(`^entrypoint$`), regexp.MustCompile(`^(python|prewarm)$`)},
	{regexp.MustCompile(`^sharing\.labelKeys$`), regexp.MustCompile(`^sharing\.labelKeys`)},
	{regexp.MustCompile(`^sharing\.(maxClusters|priority)$`), regexp.MustCompile(`^sharing\.(maxJobs$|needs)`)},
	{regexp.MustCompile(`^sharing\.needs`), regexp.MustCompile(`^cluster`)},
	{regexp.MustCompile(`^cluster\.image$`), regexp.MustCompile(`^cluster\.(spec|existing)$`)},
	{regexp.MustCompile(`\.resources$`), regexp.MustCompile(`\.resources\.`)},
	{regexp.MustCompile(`(autoscaling|eplicas)$`), regexp.MustCompile(`(autoscaling|eplicas|workers\[\d+\])$`)},
	{regexp.MustCompile(`\.packages$`), regexp.MustCompile(`^runtimeEnv\.(pip|uv)\[`)},
	{regexp.MustCompile(`\.artifacts\[`), regexp.MustCompile(`^files`)},
	{regexp.MustCompile(`requests\[`), regexp.MustCompile(`limits(\[.*)?$`)},
	{regexp.MustCompile(`volumeMounts\[`), regexp.MustCompile(`volume(s|Mounts)`)},
}

var (
	variable         = regexp.MustCompile(`^env(From)?\[\d+\](\.valueFrom)?$`)
	sourceOfVariable = regexp.MustCompile(`(?:\]|valueFrom)\.\w+$`)
)

// consequence reports whether a mistake may only be there because a value could not be read.
func consequence(mistake *field.Error, read strict.Result) bool {
	for _, dependency := range dependencies {
		if dependency.mistake.MatchString(mistake.Field) && slices.ContainsFunc(read.Unknown(), dependency.others.MatchString) {
			return true
		}
	}
	// A variable may lack a source only because that could not be read.
	if variable.MatchString(mistake.Field) && strings.HasPrefix(mistake.Detail, "must have either") &&
		slices.ContainsFunc(read.Unknown(), func(path string) bool {
			return strings.HasPrefix(path, mistake.Field+".") && sourceOfVariable.MatchString(path)
		}) {
		return true
	}
	return read.Covers(mistake.Field)
}

// read returns the draft as JSON, which is absent if the text cannot be parsed at all.
func (d Draft) read() (strict.Deferred[spec.Spec], strict.Result) {
	document, err := d.parse()
	if err != nil {
		return strict.Deferred[spec.Spec]{}, strict.Result{Errors: field.ErrorList{strict.FieldError(nil, "%v", err)}}
	}
	read := strict.Normalize[spec.Spec](document)
	if document.Node != nil && document.Node.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(document.Node.Content, 2) {
			// Joined lines may well be valid Python, with everything after a comment gone.
			if pair[0].Value == "python" && pair[1].Style == yaml.FoldedStyle {
				read.Errors = append(read.Errors, strict.FieldError(field.NewPath("python"), `has its lines joined by ">"; write "python: |"`))
			}
		}
	}
	step := strict.Deferred[spec.Spec]{RawMessage: read.JSON}
	switch own, _ := step.Decode(); {
	case d.Entrypoint == "":
	case strict.IsOnly(d.Parameter, d.Entrypoint):
		// A Task hands on a param that may turn out empty.
		read.Unresolved = append(read.Unresolved, "entrypoint")
	case own.Entrypoint != "":
		read.Errors = append(read.Errors,
			strict.FieldError(field.NewPath("entrypoint"), "is given both in the step and apart from it; remove one"))
	default:
		if step.RawMessage, err = withEntrypoint(read.JSON, d.Entrypoint); err != nil {
			read.Errors = append(read.Errors, strict.FieldError(nil, "%v", err))
		}
	}
	return step, read
}

func (d Draft) parse() (strict.Document, error) {
	switch {
	case d.Node != nil:
		return strict.Document{Node: d.Node, Parameter: d.Parameter, ParsedByEngine: d.ParsedByEngine}, nil
	case d.FromEngine:
		return strict.ParseJSON(d.Text)
	}
	return strict.ParseDraft(string(d.Text), d.Parameter)
}

func (c Config) profileFor(step spec.Spec) (strict.Deferred[spec.Spec], *field.Error) {
	defaults, _ := c.Defaults.Decode()
	name := cmp.Or(step.Profile, defaults.Profile, spec.DefaultProfile)
	profile, found := c.Profiles[name]
	if !found && name != spec.DefaultProfile {
		return profile, strict.FieldError(field.NewPath("profile"), "the ConfigMap %s has no profile %q; %s",
			ConfigMapName, name, strict.Suggest(name, slices.Sorted(maps.Keys(c.Profiles))))
	}
	return profile, nil
}
