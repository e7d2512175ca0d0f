package executor

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/lib/strict"
)

const (
	configMapName  = "rayshare"
	configKey      = "config.yaml"
	configVersion  = 1
	defaultProfile = "default"

	// These bound the bytes of one mistake and of all, which go into the engine's own object.
	maxMistake, maxMistakes = 1 << 10, 12 << 10
)

// Config is what a platform team sets for one namespace. The zero value sets nothing.
type Config struct {
	// Version is the version of this format. Default: 1.
	Version int `json:"version,omitempty"`
	// Defaults are step fields that apply to every step.
	Defaults strict.Deferred[Spec] `json:"defaults,omitzero"`
	// Profiles are named sets of step fields. A step that names none gets the one called default.
	Profiles map[string]strict.Deferred[Spec] `json:"profiles,omitempty"`
	// Limits are what no step may exceed.
	Limits Limits `json:"limits,omitzero"`
}

// InvalidError lists the mistakes in a step or a configuration, as many as fit into a message.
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
	lines, size := slices.Compact(strict.Describe(errs)), 0
	for i, line := range lines {
		if len(line) > maxMistake {
			lines[i] = strings.ToValidUTF8(line[:maxMistake/2]+" ... "+line[len(line)-maxMistake/2:], "")
		}
		if size += len(lines[i]); size > maxMistakes {
			lines = append(lines[:i], fmt.Sprintf("and %d more", len(lines)-i))
			break
		}
	}
	return &InvalidError{Subject: subject, Mistakes: lines}
}

// ParseConfig reads the YAML of a rayshare ConfigMap. Its error is an *InvalidError.
func ParseConfig(text []byte) (Config, error) {
	const subject = configKey + " in the ConfigMap " + configMapName
	document, err := strict.ParseYAML(text)
	if err != nil {
		return Config{}, invalid(subject, strict.Mistake(nil, "%v", err))
	}
	read := strict.Normalize[Config](document)
	errs := read.Errors
	var config Config
	if err := json.Unmarshal(read.JSON, &config); err != nil {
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
	return config, invalid(subject, append(errs, config.Limits.validate()...)...)
}

func loadConfig(ctx context.Context, reader client.Reader, namespace string) (Config, error) {
	var configMap corev1.ConfigMap
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: configMapName}, &configMap); err != nil {
		return Config{}, client.IgnoreNotFound(err)
	}
	return ParseConfigMap(configMap.Data)
}

// ParseConfigMap is ParseConfig for the data of the whole ConfigMap.
func ParseConfigMap(data map[string]string) (Config, error) {
	text, found := data[configKey]
	if !found && len(data) > 0 {
		return Config{}, invalid("ConfigMap "+configMapName, strict.Mistake(field.NewPath("data"), "must have the key %s", configKey))
	}
	return ParseConfig([]byte(text))
}

// Validate finds the values in the defaults and the profiles that would fail a step which takes them
// as they are. ParseConfig does not, since a step may override them. Its error is an *InvalidError.
func (c Config) Validate() error {
	var errs field.ErrorList
	reported := map[string]bool{}
	check := func(path *field.Path, profile strict.Deferred[Spec]) {
		spec, err := merge(c.Defaults, profile, strict.Deferred[Spec]{})
		if err != nil {
			errs = append(errs, strict.Mistake(path, "%v", err))
			return
		}
		for _, mistake := range c.complete(&spec, true) {
			// A mistake in the defaults is not every profile's too.
			if text := mistake.Error(); mistake.Type != field.ErrorTypeRequired && !reported[text] {
				reported[text] = profile.IsZero()
				errs = append(errs, strict.Mistake(path.Child(mistake.Field), "%s", mistake.Detail))
			}
		}
	}
	check(field.NewPath("defaults"), strict.Deferred[Spec]{})
	for _, name := range slices.Sorted(maps.Keys(c.Profiles)) {
		check(field.NewPath("profiles").Key(name), c.Profiles[name])
	}
	return invalid(configKey, errs...)
}

// Warnings finds the values in the defaults and the profiles that are allowed, but may not do what is meant.
func (c Config) Warnings() []string {
	var warnings field.ErrorList
	inDefaults := map[string]bool{}
	check := func(path *field.Path, profile strict.Deferred[Spec]) {
		spec, err := merge(c.Defaults, profile, strict.Deferred[Spec]{})
		if err != nil || spec.Cluster.isOversized() {
			return
		}
		spec.applyDefaults()
		for _, warning := range spec.warnings(Draft{}) {
			if text := warning.Error(); !inDefaults[text] {
				inDefaults[text] = profile.IsZero()
				warnings = append(warnings, strict.Mistake(path.Child(warning.Field), "%s", warning.Detail))
			}
		}
	}
	check(field.NewPath("defaults"), strict.Deferred[Spec]{})
	for _, name := range slices.Sorted(maps.Keys(c.Profiles)) {
		check(field.NewPath("profiles").Key(name), c.Profiles[name])
	}
	return strict.Describe(warnings)
}
