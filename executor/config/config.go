// Package config reads a platform's defaults, profiles and limits, and lays a step's text over them.
package config

import (
	"context"
	"encoding/json"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/executor/validate"
	"github.com/rayshare/rayshare/internal/strict"
)

// The configuration is under ConfigMapKey in the ConfigMap ConfigMapName.
const (
	ConfigMapName = "rayshare"
	ConfigMapKey  = "config.yaml"
	configVersion = 1
)

// Config is what a platform team sets for one namespace. The zero value sets nothing.
type Config struct {
	// Version is the version of this format. Default: 1.
	Version int `json:"version,omitempty"`
	// Defaults are step fields that apply to every step.
	Defaults strict.Deferred[spec.Spec] `json:"defaults,omitzero"`
	// Profiles are named sets of step fields. A step that names none gets the one called default.
	Profiles map[string]strict.Deferred[spec.Spec] `json:"profiles,omitempty"`
	// Limits are what no step may exceed.
	Limits Limits `json:"limits,omitzero"`
	// Standby lists the unused clusters to hold ready. A step that asks for the same cluster and queue claims one in place of a cold start.
	Standby []Standby `json:"standby,omitempty"`
	// SharedStorage gives each cluster a volume for its jobs' folders, so that nothing is copied between its nodes.
	SharedStorage spec.SharedStorage `json:"sharedStorage,omitzero"`
	// DashboardURL is the output ray-dashboard-url, for a platform with an ingress. It may have {{namespace}}, {{cluster}} and {{job}}.
	// Default: the head's Service.
	DashboardURL string `json:"dashboardURL,omitempty"`
}

// Parse reads the YAML of a rayshare ConfigMap. Its error is an *InvalidError.
func Parse(text []byte) (Config, error) {
	const subject = ConfigMapKey + " in the ConfigMap " + ConfigMapName
	document, err := strict.ParseYAML(text)
	if err != nil {
		return Config{}, spec.Invalid(subject, strict.FieldError(nil, "%v", err))
	}
	read := strict.Normalize[Config](document)
	errs := read.Errors
	var config Config
	if err := json.Unmarshal(read.JSON, &config); err != nil {
		errs = append(errs, strict.FieldError(nil, "%v", err))
	}
	if config.Version < 0 || config.Version > configVersion {
		errs = field.ErrorList{strict.FieldError(field.NewPath("version"), "must be %d, or rayshare must be upgraded", configVersion)}
	}
	for _, name := range slices.Sorted(maps.Keys(config.Profiles)) {
		if profile, _ := config.Profiles[name].Decode(); profile.Profile != "" {
			errs = append(errs, strict.FieldError(field.NewPath("profiles").Key(name).Child("profile"),
				"a profile cannot name another; put what they share under defaults"))
		}
	}
	if link := spec.FillDashboardURL(config.DashboardURL, "a", "b", "c"); link != "" {
		if parsed, err := url.Parse(link); err != nil || parsed.Host == "" || strings.Contains(link, "{{") {
			errs = append(errs, strict.FieldError(field.NewPath("dashboardURL"),
				"must be a URL with no other variables than {{namespace}}, {{cluster}} and {{job}}, such as https://{{cluster}}.ray.example.com"))
		}
	}
	return config, spec.Invalid(subject, slices.Concat(errs, config.Limits.validate(), config.SharedStorage.Validate())...)
}

// Load reads the configuration of a namespace, which may have none.
func Load(ctx context.Context, reader client.Reader, namespace string) (Config, error) {
	var configMap corev1.ConfigMap
	if err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: ConfigMapName}, &configMap); err != nil {
		return Config{}, client.IgnoreNotFound(err)
	}
	return ParseConfigMap(configMap.Data)
}

// ParseConfigMap is ParseConfig for the data of the whole ConfigMap.
func ParseConfigMap(data map[string]string) (Config, error) {
	text, found := data[ConfigMapKey]
	if !found && len(data) > 0 {
		return Config{}, spec.Invalid("ConfigMap "+ConfigMapName, strict.FieldError(field.NewPath("data"), "must have the key %s", ConfigMapKey))
	}
	return Parse([]byte(text))
}

// Validate finds the values in the defaults and the profiles that would fail a step which takes them
// as they are. ParseConfig does not, since a step may override them. Its error is an *InvalidError.
func (c Config) Validate() error {
	var errs field.ErrorList
	reported := map[string]bool{}
	check := func(path *field.Path, profile strict.Deferred[spec.Spec]) {
		merged, err := merge(c.Defaults, profile, strict.Deferred[spec.Spec]{})
		if err != nil {
			errs = append(errs, strict.FieldError(path, "%v", err))
			return
		}
		// Only a step has artifacts to name.
		merged.Files.ByReference = nil
		for _, mistake := range c.complete(&merged, spec.Source{LocalFiles: true, HasStore: true}) {
			// A mistake in the defaults is not every profile's too.
			if text := mistake.Error(); mistake.Type != field.ErrorTypeRequired && !reported[text] {
				reported[text] = profile.IsZero()
				errs = append(errs, strict.FieldError(path.Child(mistake.Field), "%s", mistake.Detail))
			}
		}
	}
	check(field.NewPath("defaults"), strict.Deferred[spec.Spec]{})
	for _, name := range slices.Sorted(maps.Keys(c.Profiles)) {
		check(field.NewPath("profiles").Key(name), c.Profiles[name])
	}
	for i := range c.Standby {
		_, _, mistakes := c.standbyAt(i, time.Now())
		errs = append(errs, mistakes...)
	}
	return spec.Invalid(ConfigMapKey, errs...)
}

// Warnings finds the values in the defaults and the profiles that are allowed, but may not do what is meant.
func (c Config) Warnings() []string {
	var warnings field.ErrorList
	inDefaults := map[string]bool{}
	check := func(path *field.Path, profile strict.Deferred[spec.Spec]) {
		merged, err := merge(c.Defaults, profile, strict.Deferred[spec.Spec]{})
		if err != nil || validate.IsOversized(merged.Cluster) {
			return
		}
		merged.ApplyDefaults()
		for _, warning := range validate.Warnings(merged, false) {
			if text := warning.Error(); !inDefaults[text] {
				inDefaults[text] = profile.IsZero()
				warnings = append(warnings, strict.FieldError(path.Child(warning.Field), "%s", warning.Detail))
			}
		}
	}
	check(field.NewPath("defaults"), strict.Deferred[spec.Spec]{})
	for _, name := range slices.Sorted(maps.Keys(c.Profiles)) {
		check(field.NewPath("profiles").Key(name), c.Profiles[name])
	}
	return strict.Describe(warnings)
}
