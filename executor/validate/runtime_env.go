package validate

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/pip"
	"github.com/rayshare/rayshare/internal/strict"
)

// knownRay is the last release whose rules for a runtime environment are written down here. A later
// one may take more, so breaking them is a mistake only on a cluster that is known to be no newer.
const knownRay = "2.54"

// checkRequirements finds what no release of Ray can install.
func checkRequirements(r spec.RuntimeEnv, errs *spec.Errors, path *field.Path) {
	for _, i := range r.PipAndUV() {
		if i.Options == nil || i.Options["packages"] != nil {
			continue
		}
		unknown := i.UnknownOptions()
		for _, key := range unknown {
			errs.AddIf(true, path.Child(i.Name, key), "unknown field; %s", strict.Suggest(key, i.Known))
		}
		errs.AddIf(len(unknown) == 0, path.Child(i.Name, "packages"), "is required, such as [torch, pandas]")
	}
	for at, line := range r.Requirements(path) {
		errs.AddIf(pip.Parse(line).IsRelative(), at, "%s", pip.RelativeAdvice)
	}
}

// hasKnownRay reports whether the image is Ray's own, and no newer than knownRay. Other builds may take more.
func hasKnownRay(c spec.ClusterSpec) bool {
	given, _ := c.Spec.Decode()
	parsed, err := version.ParseGeneric(spec.VersionOfImage(cmp.Or(c.Image, spec.HeadImage(given))))
	return err == nil && !version.MajorMinor(parsed.Major(), parsed.Minor()).GreaterThan(version.MustParseGeneric(knownRay))
}

var remoteSchemes = []string{"https", "s3", "gs", "azure", "abfss", "file"}

// checkAgainstKnownRay finds what Ray refuses up to knownRay, except for URIs with laterScheme.
func checkAgainstKnownRay(r spec.RuntimeEnv, errs *spec.Errors, path *field.Path, laterScheme string) {
	for _, code := range r.RemoteCode(path) {
		if code.Scheme == laterScheme && laterScheme != "" {
			continue
		}
		knownScheme := slices.Contains(remoteSchemes, code.Scheme)
		isArchive := slices.ContainsFunc(code.Suffixes, func(suffix string) bool { return strings.HasSuffix(code.Host+code.Path, suffix) })
		errs.AddIf(!knownScheme, code.Field, "has a scheme that Ray %s cannot download; use one of %s", knownRay,
			strings.Join(remoteSchemes, ", "))
		errs.AddIf(knownScheme &&
			!isArchive, code.Field, "must name a %s file, since Ray %s takes no other; pack the code, or use the archive link of its repository",
			strings.Join(code.Suffixes, " or "), knownRay)
	}
	for _, i := range r.PipAndUV() {
		for _, key := range i.UnknownOptions() {
			errs.AddIf(i.Options["packages"] != nil, path.Child(i.Name, key), "is unknown to Ray %s; %s", knownRay, strict.Suggest(key, i.Known))
		}
	}
}
