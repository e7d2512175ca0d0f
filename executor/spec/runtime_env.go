package spec

import (
	"encoding/json"
	"iter"
	"maps"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/internal/strict"
)

// OutputsVariable names the file that a job writes its outputs to.
const OutputsVariable = "RAYSHARE_OUTPUTS"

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
	return strict.Forms{Object: reflect.TypeFor[map[string]json.RawMessage](),
		Advice: "must be a name or an object, as Ray's manual describes it"}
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

// Installer is the value of pip or uv.
type Installer struct {
	Name  string
	Value json.RawMessage
	// Options are those of the object form, or nil.
	Options map[string]json.RawMessage
	Known   []string
}

// PipAndUV returns the values of both.
func (r RuntimeEnv) PipAndUV() []Installer {
	return []Installer{
		{"pip", r.Pip, as[map[string]json.RawMessage](r.Pip), strict.FieldNames[pipOptions]()},
		{"uv", r.UV, as[map[string]json.RawMessage](r.UV), strict.FieldNames[uvOptions]()},
	}
}

// UnknownOptions returns those that no known Ray has.
func (i Installer) UnknownOptions() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(i.Options)), func(key string) bool { return slices.Contains(i.Known, key) })
}

// Requirements yields the lines that pip or uv will get, with their paths.
func (r RuntimeEnv) Requirements(path *field.Path) iter.Seq2[*field.Path, string] {
	type list struct {
		path  *field.Path
		value json.RawMessage
	}
	var lists []list
	for _, i := range r.PipAndUV() {
		lists = append(lists, list{path.Child(i.Name), i.Value}, list{path.Child(i.Name, "packages"), i.Options["packages"]})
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

// uriParts splits a URI as Ray does. Go's own parser refuses some that Ray takes.
var uriParts = regexp.MustCompile(`^([^:]*)://([^/?#]*)([^?#]*)`)

// Download is a value of working_dir or py_modules that Ray downloads.
type Download struct {
	Field              *field.Path
	Scheme, Host, Path string
	// Suffixes are those that Ray takes there.
	Suffixes []string
}

// RemoteCode returns them all.
func (r RuntimeEnv) RemoteCode(path *field.Path) []Download {
	var all []Download
	add := func(at *field.Path, uri string, suffixes ...string) {
		// gcs is Ray's own store, where a package's name comes from its contents.
		if parts := uriParts.FindStringSubmatch(strings.TrimSpace(uri)); parts != nil && parts[1] != "gcs" {
			all = append(all, Download{at, strings.ToLower(parts[1]), parts[2], parts[3], suffixes})
		}
	}
	add(path.Child("working_dir"), r.WorkingDir, ".zip")
	for i, module := range r.PyModules {
		add(path.Child("py_modules").Index(i), module, ".zip", ".whl")
	}
	return all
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

// Sent returns the local paths that the job is to see, each after those that it lies within. The whole folder is working_dir's to send.
func (f FilesSpec) Sent() (paths []string) {
	for _, name := range slices.Concat(f.Inputs, f.Outputs) {
		if name = path.Clean(name); name != "." {
			paths = append(paths, name)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// HasLocalCode reports whether there is code to send from this machine.
func (r RuntimeEnv) HasLocalCode() bool {
	return IsLocal(r.WorkingDir) || slices.ContainsFunc(r.PyModules, IsLocal)
}

// IsLocal tells a path on this machine from a URI.
func IsLocal(location string) bool { return location != "" && !strings.Contains(location, "://") }

// Installers lists which of pip, uv and conda are given.
func (r RuntimeEnv) Installers() []string {
	var given []string
	for name, value := range map[string]json.RawMessage{"pip": r.Pip, "uv": r.UV, "conda": r.Conda} {
		if len(value) > 0 {
			given = append(given, name)
		}
	}
	slices.Sort(given)
	return given
}
