package spec

import (
	"cmp"
	"encoding/json"
	"iter"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/rayshare/rayshare/internal/lib/pip"
	"github.com/rayshare/rayshare/internal/lib/strict"
)

// OutputsVariable names the file that a job writes its outputs to.
const OutputsVariable = "RAYSHARE_OUTPUTS"

// knownRay is the last release whose rules for a runtime environment are written down here. A later
// one may take more, so breaking them is a mistake only on a cluster that is known to be no newer.
const knownRay = "2.54"

func init() {
	strict.CheckAs[RuntimeEnv, struct {
		Pip        installerValue[pipOptions] `json:"pip"`
		UV         installerValue[uvOptions]  `json:"uv"`
		Conda      textOrObject               `json:"conda"`
		Container  textOrObject               `json:"container"`
		Nsight     textOrObject               `json:"nsight"`
		RocprofSys textOrObject               `json:"rocprof_sys"`
	}]()
}

// These types describe the raw values of a RuntimeEnv.
type (
	installerValue[Options any] struct{}
	textOrObject                struct{}
	textOrList                  struct{}

	pipOptions struct {
		strict.Open
		// Packages may name a file on the cluster.
		Packages       textOrList `json:"packages"`
		Check          bool       `json:"pip_check"`
		Version        string     `json:"pip_version"`
		InstallOptions []string   `json:"pip_install_options"`
	}
	uvOptions struct {
		strict.Open
		Packages       []string `json:"packages"`
		Check          bool     `json:"uv_check"`
		Version        string   `json:"uv_version"`
		InstallOptions []string `json:"uv_pip_install_options"`
	}
)

func (installerValue[Options]) Forms() strict.Forms {
	return strict.Forms{
		List: reflect.TypeFor[[]string](), Object: reflect.TypeFor[Options](),
		Advice: "must be a list such as [torch, pandas], an object with packages, or the path of a requirements file",
	}
}

func (textOrObject) Forms() strict.Forms {
	return strict.Forms{Object: reflect.TypeFor[map[string]json.RawMessage](), Advice: "must be a name or an object, as Ray's manual describes it"}
}

func (textOrList) Forms() strict.Forms {
	return strict.Forms{List: reflect.TypeFor[[]string](), Advice: "must be a list, such as [torch, pandas]"}
}

// as returns a raw value as a T, or T's zero value if it has another form.
func as[T any](raw json.RawMessage) T {
	var value, none T
	if json.Unmarshal(raw, &value) != nil {
		return none
	}
	return value
}

// installer is the value of pip or uv.
type installer struct {
	name  string
	value json.RawMessage
	// options are those of the object form, or nil.
	options map[string]json.RawMessage
	known   []string
}

func (r RuntimeEnv) pipAndUV() []installer {
	return []installer{
		{"pip", r.Pip, as[map[string]json.RawMessage](r.Pip), strict.FieldNames[pipOptions]()},
		{"uv", r.UV, as[map[string]json.RawMessage](r.UV), strict.FieldNames[uvOptions]()},
	}
}

func (i installer) unknownOptions() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(i.options)), func(key string) bool { return slices.Contains(i.known, key) })
}

// requirements yields the lines that pip or uv will get, with their paths.
func (r RuntimeEnv) requirements(path *field.Path) iter.Seq2[*field.Path, string] {
	type list struct {
		path  *field.Path
		value json.RawMessage
	}
	var lists []list
	for _, i := range r.pipAndUV() {
		lists = append(lists, list{path.Child(i.name), i.value}, list{path.Child(i.name, "packages"), i.options["packages"]})
	}
	for i, dependency := range as[[]json.RawMessage](as[map[string]json.RawMessage](r.Conda)["dependencies"]) {
		lists = append(lists, list{path.Child("conda", "dependencies").Index(i).Child("pip"), as[map[string]json.RawMessage](dependency)["pip"]})
	}
	return func(yield func(*field.Path, string) bool) {
		for _, list := range lists {
			for i, line := range as[[]string](list.value) {
				if !yield(list.path.Index(i), line) {
					return
				}
			}
		}
	}
}

// validateRequirements finds what no release of Ray can install.
func (r RuntimeEnv) validateRequirements(errs *Errors, path *field.Path) {
	for _, i := range r.pipAndUV() {
		if i.options == nil || i.options["packages"] != nil {
			continue
		}
		unknown := i.unknownOptions()
		for _, key := range unknown {
			errs.AddIf(true, path.Child(i.name, key), "unknown field; %s", strict.Suggest(key, i.known))
		}
		errs.AddIf(len(unknown) == 0, path.Child(i.name, "packages"), "is required, such as [torch, pandas]")
	}
	for at, line := range r.requirements(path) {
		errs.AddIf(pip.Parse(line).IsRelative(), at, "%s", pip.RelativeAdvice)
	}
}

// hasKnownRay reports whether the image is Ray's own, and no newer than knownRay. Other builds may take more.
func (c ClusterSpec) hasKnownRay() bool {
	spec, _ := c.Spec.Decode()
	parsed, err := version.ParseGeneric(VersionOfImage(cmp.Or(c.Image, headImage(spec))))
	return err == nil && !version.MajorMinor(parsed.Major(), parsed.Minor()).GreaterThan(version.MustParseGeneric(knownRay))
}

// uriParts splits a URI as Ray does. Go's own parser refuses some that Ray takes.
var uriParts = regexp.MustCompile(`^([^:]*)://([^/?#]*)([^?#]*)(\?)?`)

var remoteSchemes = []string{"https", "s3", "gs", "azure", "abfss", "file"}

// remoteCode is a value of working_dir or py_modules that Ray downloads.
type remoteCode struct {
	field              *field.Path
	scheme, host, path string
	hasQuery           bool
	suffixes           []string
}

func (r RuntimeEnv) remoteCode(path *field.Path) []remoteCode {
	var all []remoteCode
	add := func(at *field.Path, uri string, suffixes ...string) {
		// gcs is Ray's own store, where a package's name comes from its contents.
		if parts := uriParts.FindStringSubmatch(strings.TrimSpace(uri)); parts != nil && parts[1] != "gcs" {
			all = append(all, remoteCode{at, strings.ToLower(parts[1]), parts[2], parts[3], parts[4] != "", suffixes})
		}
	}
	add(path.Child("working_dir"), r.WorkingDir, ".zip")
	for i, module := range r.PyModules {
		add(path.Child("py_modules").Index(i), module, ".zip", ".whl")
	}
	return all
}

// checkAgainstKnownRay finds what Ray refuses up to knownRay, except for URIs with laterSchemes.
func (r RuntimeEnv) checkAgainstKnownRay(errs *Errors, path *field.Path, laterSchemes ...string) {
	for _, code := range r.remoteCode(path) {
		if slices.Contains(laterSchemes, code.scheme) {
			continue
		}
		knownScheme := slices.Contains(remoteSchemes, code.scheme)
		isArchive := slices.ContainsFunc(code.suffixes, func(suffix string) bool { return strings.HasSuffix(code.host+code.path, suffix) })
		errs.AddIf(!knownScheme, code.field, "has a scheme that Ray %s cannot download; use one of %s", knownRay, strings.Join(remoteSchemes, ", "))
		errs.AddIf(knownScheme && !isArchive, code.field, "must name a %s file, since Ray %s takes no other; pack the code, or use the archive link of its repository",
			strings.Join(code.suffixes, " or "), knownRay)
	}
	for _, i := range r.pipAndUV() {
		for _, key := range i.unknownOptions() {
			errs.AddIf(i.options["packages"] != nil, path.Child(i.name, key), "is unknown to Ray %s; %s", knownRay, strict.Suggest(key, i.known))
		}
	}
}

// PendingHint names what Ray may be waiting for; Ray itself does not say.
func (s *Spec) PendingHint() string {
	var causes []string
	if s.Driver.Reserves() {
		causes = append(causes, "a node with the resources under driver free")
	}
	if r := s.RuntimeEnv; len(r.Pip)+len(r.UV)+len(r.Conda)+len(r.WorkingDir)+len(r.PyModules)+len(r.ImageURI) > 0 {
		causes = append(causes, "its runtimeEnv set up")
	}
	if len(causes) == 0 {
		return ""
	}
	return ": it needs " + strings.Join(causes, ", and ")
}
