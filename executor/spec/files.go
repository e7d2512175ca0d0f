package spec

import (
	"encoding/json"
	"fmt"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/internal/lib/bundle"
	"github.com/rayshare/rayshare/internal/lib/files"
	"github.com/rayshare/rayshare/internal/lib/pip"
	"github.com/rayshare/rayshare/internal/lib/strict"
)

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
	fields := []fileField{{"pip", &r.Pip, pip.ReadFile}, {"uv", &r.UV, pip.ReadFile}, {"conda", &r.Conda, readConda}}
	return slices.DeleteFunc(fields, func(f fileField) bool {
		path := localFile(*f.value)
		// Other text under conda names an environment in the image.
		return path == "" || f.name == "conda" && !strings.HasSuffix(path, ".yml") && !strings.HasSuffix(path, ".yaml")
	})
}

// validateLocal refuses local paths, unless files are available where the step runs.
func (r RuntimeEnv) validateLocal(errs *Errors, available bool) {
	path := field.NewPath("runtimeEnv")
	const advice = "is a local path, but this step runs where there are no files; "
	const useURI = advice + "give a URI such as s3://bucket/code.zip, use python or an input artifact, or put the code in the image"
	errs.AddIf(!available && isLocal(r.WorkingDir), path.Child("working_dir"), useURI)
	for i, module := range r.PyModules {
		errs.AddIf(!available && isLocal(module), path.Child("py_modules").Index(i), useURI)
	}
	for _, f := range r.fileFields() {
		errs.AddIf(!available, path.Child(f.name), advice+"write the packages out, as in [torch, pandas]")
	}
}

// ReadLocalFiles puts the contents of requirements files in place of their names, and finds what is
// wrong with the code to upload before a cluster is started for it.
// It returns what ignore files keep out of the working_dir.
func (r *RuntimeEnv) ReadLocalFiles() (ignored []string, _ error) {
	var errs Errors
	path := field.NewPath("runtimeEnv")
	r.readFileFields(&errs, path)
	if len(errs) == 0 {
		r.validate(&errs, path)
	}
	workingDir, _, listErrs := r.LocalCode()
	return ptr.Deref(workingDir, bundle.Code{}).Ignored, Invalid("step", append(errs, listErrs...)...)
}

// LeftOut says which of the ignored names the job does not get otherwise, or returns "". Hidden ones are hardly data.
func (f FilesSpec) LeftOut(ignored []string) string {
	const most = 5
	ignored = slices.DeleteFunc(ignored, func(name string) bool {
		return strings.HasPrefix(path.Base(name), ".") || slices.ContainsFunc(f.Sent(), func(sent string) bool {
			_, within := files.Within(sent, name)
			return within
		})
	})
	var more string
	if len(ignored) == 0 {
		return ""
	} else if len(ignored) > most {
		ignored, more = ignored[:most], fmt.Sprintf(" and %d more", len(ignored)-most)
	}
	return fmt.Sprintf("The job did not get %.100q%s, which .gitignore keeps out of working_dir; list data under files.inputs, and the rest under runtimeEnv.excludes.", ignored, more)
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

func (r *RuntimeEnv) readFileFields(errs *Errors, path *field.Path) {
	for _, f := range r.fileFields() {
		contents, err := f.read(localFile(*f.value))
		if errs.AddIf(err != nil, path.Child(f.name), "%v", err); err == nil {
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
	return read.JSON, Invalid("file", read.Errors...)
}

// HasLocalCode reports whether there is code to send from this machine.
func (r RuntimeEnv) HasLocalCode() bool {
	return isLocal(r.WorkingDir) || slices.ContainsFunc(r.PyModules, isLocal)
}

// LocalCode lists the code on this machine. It returns the working_dir, and one entry for each of py_modules, with nil for a URI.
func (r RuntimeEnv) LocalCode() (workingDir *bundle.Code, modules []*bundle.Code, _ field.ErrorList) {
	var errs Errors
	list := func(location string, at *field.Path, list func(string, []string) (bundle.Code, error)) *bundle.Code {
		if !isLocal(location) {
			return nil
		}
		code, err := list(location, r.Excludes)
		errs.AddIf(err != nil, at, "%v", err)
		return &code
	}
	workingDir = list(r.WorkingDir, field.NewPath("runtimeEnv", "working_dir"), bundle.WorkingDir)
	for i, module := range r.PyModules {
		modules = append(modules, list(module, field.NewPath("runtimeEnv", "py_modules").Index(i), bundle.Module))
	}
	return workingDir, modules, field.ErrorList(errs)
}
