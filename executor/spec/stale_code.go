package spec

import (
	"encoding/json"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/internal/pip"
)

// A node agent sees to it that a job's code is never old. This file is for a cluster without one, where Ray keeps all under its text.

// versioned matches a commit, a checksum, v2, 1.4 and a date.
var versioned = regexp.MustCompile(`(?:^|[^a-zA-Z0-9]|\+g)[0-9a-f]{7,}(?:[^a-zA-Z0-9]|$)|(?:^|[^a-zA-Z0-9])v\d|\d\.\d|\d{4}-\d\d-\d\d`)

// UnversionedDownload returns the first field with a URI that has no version in its name, or nil.
func (r RuntimeEnv) UnversionedDownload() *field.Path {
	for _, code := range r.RemoteCode(field.NewPath("runtimeEnv")) {
		if code.Scheme != "local" && !versioned.MatchString(code.Path) {
			return code.Field
		}
	}
	return nil
}

// InstalledFor returns the environment with a remark among its packages, so that Ray installs them anew for another. Pinned ones get none.
func (r RuntimeEnv) InstalledFor(remark string) RuntimeEnv {
	pinned := true
	for _, line := range r.Requirements(nil) {
		pinned = pinned && pip.Pinned(line)
	}
	for _, value := range []*json.RawMessage{&r.Pip, &r.UV} {
		options := as[map[string]json.RawMessage](*value)
		if lines := as[[]string](options["packages"]); !pinned && lines != nil {
			options["packages"] = encode(append(lines, "# "+remark))
			*value = encode(options)
		} else if lines := as[[]string](*value); !pinned && lines != nil {
			*value = encode(append(lines, "# "+remark))
		}
	}
	if conda := as[map[string]json.RawMessage](r.Conda); conda != nil &&
		(!pinned || slices.ContainsFunc(as[[]json.RawMessage](conda["dependencies"]), pip.CondaMoves)) {
		// Ray gives the environment a path, so its name has no other effect.
		conda["name"] = encode(remark)
		r.Conda = encode(conda)
	}
	return r
}

func encode(value any) json.RawMessage {
	text, _ := json.Marshal(value) //nolint:errchkjson // it has been decoded from JSON
	return text
}
