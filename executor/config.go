package executor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/strict"
)

const (
	configMapName  = "rayshare"
	configKey      = "config.yaml"
	configVersion  = 1
	defaultProfile = "default"
)

// Config is what a platform team sets for one namespace. The zero value sets nothing.
type Config struct {
	// Version is the version of this format. Default: 1.
	Version int `json:"version,omitempty"`
	// Defaults are step fields that apply to every step.
	Defaults strict.Deferred[Spec] `json:"defaults,omitzero"`
	// Profiles are named sets of step fields. A step that names none gets the one called default.
	Profiles map[string]strict.Deferred[Spec] `json:"profiles,omitempty"`
}

// InvalidError lists all the mistakes in a step or a configuration.
type InvalidError struct {
	// Subject is what has the mistakes.
	Subject string
	// Mistakes each begin with the path of a field.
	Mistakes []string
}

func (e *InvalidError) Error() string {
	if len(e.Mistakes) == 1 {
		return fmt.Sprintf("invalid %s: %s", e.Subject, e.Mistakes[0])
	}
	return fmt.Sprintf("invalid %s:\n- %s", e.Subject, strings.Join(e.Mistakes, "\n- "))
}

func invalid(subject string, errs ...*field.Error) error {
	if len(errs) == 0 {
		return nil
	}
	return &InvalidError{Subject: subject, Mistakes: slices.Compact(strict.Describe(errs))}
}

// ParseConfig reads the YAML of a rayshare ConfigMap. Its error is an *InvalidError.
func ParseConfig(text []byte) (Config, error) {
	const subject = configKey + " in the ConfigMap " + configMapName
	document, err := strict.ParseYAML(text)
	if err != nil {
		return Config{}, invalid(subject, strict.Mistake(nil, "%v", err))
	}
	normalized, errs := strict.Normalize[Config](document, nil)
	var config Config
	if err := json.Unmarshal(normalized, &config); err != nil {
		errs = append(errs, strict.Mistake(nil, "%v", err))
	}
	if config.Version < 0 || config.Version > configVersion {
		errs = field.ErrorList{strict.Mistake(field.NewPath("version"), "must be %d, or rayshare must be upgraded", configVersion)}
	}
	for _, name := range slices.Sorted(maps.Keys(config.Profiles)) {
		if profile, _ := config.Profiles[name].Decode(); profile.Profile != "" {
			errs = append(errs, strict.Mistake(field.NewPath("profiles").Key(name).Child("profile"),
				"a profile cannot name another; put what they share under defaults"))
		}
	}
	return config, invalid(subject, errs...)
}

func loadConfig(ctx context.Context, reader client.Reader, namespace string) (Config, error) {
	var configMap corev1.ConfigMap
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: configMapName}, &configMap); err != nil {
		return Config{}, client.IgnoreNotFound(err)
	}
	text, found := configMap.Data[configKey]
	if !found && len(configMap.Data) > 0 {
		return Config{}, invalid("ConfigMap "+configMapName, strict.Mistake(field.NewPath("data"), "must have the key %s", configKey))
	}
	return ParseConfig([]byte(text))
}

// Source is the text of a step.
type Source struct {
	// Text is YAML or JSON.
	Text []byte
	// FromEngine is set if Text is JSON that an engine made of its author's YAML. Numbers have lost
	// their spelling on the way, so one with a fraction is refused where text is expected.
	FromEngine bool
	// Entrypoint, if set, is the step's entrypoint, given apart from Text so that it needs no quoting.
	Entrypoint string
}

func (s Source) parse() (strict.Document, error) {
	if s.FromEngine {
		return strict.ParseJSON(s.Text)
	}
	return strict.ParseYAML(s.Text)
}

// Effective returns the step that source asks for: the built-in defaults, the platform's defaults,
// the profile and source itself, of which later ones win. Its error is an *InvalidError.
func (c Config) Effective(source Source) (Spec, error) {
	const subject = "step"
	document, err := source.parse()
	if err != nil {
		return Spec{}, invalid(subject, strict.Mistake(nil, "%v", err))
	}
	normalized, errs := strict.Normalize[Spec](document, nil)
	step := strict.Deferred[Spec]{RawMessage: normalized}
	if source.Entrypoint != "" {
		if own, _ := step.Decode(); own.Entrypoint != "" {
			errs = append(errs, strict.Mistake(field.NewPath("entrypoint"), "is given both in the step and apart from it; remove one"))
		}
		if step.RawMessage, err = withEntrypoint(normalized, source.Entrypoint); err != nil {
			return Spec{}, invalid(subject, strict.Mistake(nil, "%v", err))
		}
	}
	profile, mistake := c.profileFor(step)
	if mistake != nil {
		return Spec{}, invalid(subject, append(errs, mistake)...)
	}
	spec, err := merge(c.Defaults, profile, step)
	if err != nil {
		return Spec{}, invalid(subject, append(errs, strict.Mistake(nil, "%v", err))...)
	}
	spec.applyDefaults()
	for _, mistake := range spec.validate() {
		// A value that could not be read is missing now, which is no second mistake.
		if !slices.ContainsFunc(errs, func(earlier *field.Error) bool { return within(mistake.Field, earlier.Field) }) {
			errs = append(errs, mistake)
		}
	}
	return spec, invalid(subject, errs...)
}

func (c Config) profileFor(step strict.Deferred[Spec]) (strict.Deferred[Spec], *field.Error) {
	own, _ := step.Decode()
	defaults, _ := c.Defaults.Decode()
	name := cmp.Or(own.Profile, defaults.Profile, defaultProfile)
	profile, found := c.Profiles[name]
	if !found && name != defaultProfile {
		return profile, strict.Mistake(field.NewPath("profile"), "the ConfigMap %s has no profile %q; %s",
			configMapName, name, strict.Suggest(name, slices.Sorted(maps.Keys(c.Profiles))))
	}
	return profile, nil
}

// within reports whether the field at path is parent or lies below it.
func within(path, parent string) bool {
	rest, found := strings.CutPrefix(path, parent)
	return found && (rest == "" || rest[0] == '.' || rest[0] == '[')
}
