package executor

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/internal/lib/bundle"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/strict"
)

const (
	pythonModule = "rayshare_step"
	// reshipInterval is well below the ten minutes for which Ray holds an upload that no job uses.
	reshipInterval = time.Minute
	// shipTimeout is below the time after which a terminal's silence counts as its end.
	shipTimeout = terminalPatience / 2
)

// pythonPackage holds the step's source as a module. Ray unpacks it on every node, so tracebacks
// show its lines wherever they arise.
func (r *record) pythonPackage() bundle.Package {
	return bundle.Source(pythonModule+".py", r.Step.Python)
}

func isLocal(location string) bool { return location != "" && !strings.Contains(location, "://") }

// localFile returns the path that a raw value names, if it is text.
func localFile(value json.RawMessage) string {
	var path string
	if json.Unmarshal(value, &path) != nil {
		return ""
	}
	return path
}

// fileField is a field of the runtime environment that may name a file to read in its place.
type fileField struct {
	name  string
	value *json.RawMessage
	read  func(path string) (json.RawMessage, error)
}

// fileFields returns the fields that do name such a file.
func (r *RuntimeEnv) fileFields() []fileField {
	fields := []fileField{{"pip", &r.Pip, readRequirements}, {"uv", &r.UV, readRequirements}, {"conda", &r.Conda, readConda}}
	return slices.DeleteFunc(fields, func(f fileField) bool {
		path := localFile(*f.value)
		// Other text under conda names an environment in the image.
		return path == "" || f.name == "conda" && !strings.HasSuffix(path, ".yml") && !strings.HasSuffix(path, ".yaml")
	})
}

func (r RuntimeEnv) validateFiles(available bool) field.ErrorList {
	var m mistakes
	path := field.NewPath("runtimeEnv")
	const advice = "is a local path, but this step runs where there are no files; "
	const useURI = advice + "give a URI such as s3://bucket/code.zip, use python, or put the code in the image"
	m.addIf(!available && isLocal(r.WorkingDir), path.Child("working_dir"), useURI)
	for i, module := range r.PyModules {
		m.addIf(!available && isLocal(module), path.Child("py_modules").Index(i), useURI)
	}
	for _, f := range r.fileFields() {
		m.addIf(!available, path.Child(f.name), advice+"write the packages out, as in [torch, pandas]")
	}
	return field.ErrorList(m)
}

// readLocalFiles puts the contents of requirements files in place of their names, and finds what is
// wrong with the code to upload before a cluster is started for it.
func (r *RuntimeEnv) readLocalFiles() error {
	var m mistakes
	path := field.NewPath("runtimeEnv")
	r.readFileFields(&m, path)
	if len(m) == 0 {
		r.validate(&m, path)
	}
	_, _, errs := r.pack()
	return invalid("step", append(m, errs...)...)
}

func (r *RuntimeEnv) readFileFields(m *mistakes, path *field.Path) {
	for _, f := range r.fileFields() {
		contents, err := f.read(localFile(*f.value))
		if m.addIf(err != nil, path.Child(f.name), "%v", err); err == nil {
			*f.value = contents
		}
	}
}

func readConda(path string) (json.RawMessage, error) {
	text, err := strict.StepLimit.ReadFile(path)
	if err != nil {
		return nil, err
	}
	document, err := strict.ParseYAML(text)
	if err != nil {
		return nil, err
	}
	read := strict.Normalize[map[string]json.RawMessage](document)
	return read.JSON, invalid("file", read.Errors...)
}

// pack returns the environment with URIs in place of local paths, and the packages that they stand for.
func (r RuntimeEnv) pack() (RuntimeEnv, []bundle.Package, field.ErrorList) {
	var m mistakes
	var packages []bundle.Package
	replace := func(location *string, at *field.Path, pack func(string, []string) (bundle.Package, error)) {
		if isLocal(*location) {
			p, err := pack(*location, r.Excludes)
			m.addIf(err != nil, at, "%v", err)
			*location, packages = p.URI, append(packages, p)
		}
	}
	replace(&r.WorkingDir, field.NewPath("runtimeEnv", "working_dir"), bundle.WorkingDir)
	r.PyModules = slices.Clone(r.PyModules)
	for i := range r.PyModules {
		replace(&r.PyModules[i], field.NewPath("runtimeEnv", "py_modules").Index(i), bundle.Module)
	}
	return r, packages, field.ErrorList(m)
}

// shipCode makes sure that the cluster has the job's code, for as long as the job is not submitted.
func (e *Executor) shipCode(ctx context.Context, a *attempt, ray rayjobs.Client) error {
	if e.now().Sub(a.shipped) < reshipInterval {
		return nil
	}
	code, packages, errs := a.Step.RuntimeEnv.pack()
	if len(errs) > 0 {
		return invalid("step", errs...)
	}
	if a.Step.Python != "" {
		packages = append(packages, a.pythonPackage())
	}
	uploading, cancel := context.WithTimeout(context.WithoutCancel(ctx), shipTimeout)
	defer cancel()
	for _, p := range packages {
		if err := ray.EnsurePackage(uploading, p.URI, p.Write); err != nil {
			return fmt.Errorf("uploading the job's code: %w", err)
		}
	}
	a.code, a.shipped = code, e.now()
	return nil
}
