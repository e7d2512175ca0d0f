package validate

import (
	"encoding/json"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/files/bundle"
	"github.com/rayshare/rayshare/internal/pip"
	"github.com/rayshare/rayshare/internal/strict"
)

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
func fileFields(r *spec.RuntimeEnv) []fileField {
	fields := []fileField{{"pip", &r.Pip, pip.ReadFile}, {"uv", &r.UV, pip.ReadFile}, {"conda", &r.Conda, readConda}}
	return slices.DeleteFunc(fields, func(f fileField) bool {
		path := localFile(*f.value)
		// Other text under conda names an environment in the image.
		return path == "" || f.name == "conda" && !strings.HasSuffix(path, ".yml") && !strings.HasSuffix(path, ".yaml")
	})
}

// checkLocal refuses local paths, unless files are available where the step runs.
func checkLocal(r spec.RuntimeEnv, errs *spec.Errors, available bool) {
	path := field.NewPath("runtimeEnv")
	const advice = "is a local path, but this step runs where there are no files; "
	const useURI = advice + "give a URI such as s3://bucket/code.zip, use python or an input artifact, or put the code in the image"
	errs.AddIf(!available && spec.IsLocal(r.WorkingDir), path.Child("working_dir"), useURI)
	for i, module := range r.PyModules {
		errs.AddIf(!available && spec.IsLocal(module), path.Child("py_modules").Index(i), useURI)
	}
	for _, f := range fileFields(&r) {
		errs.AddIf(!available, path.Child(f.name), advice+"write the packages out, as in [torch, pandas]")
	}
}

// ReadLocalFiles puts the contents of requirements files in place of their names, and finds what is
// wrong with the code to upload before a cluster is started for it.
// It returns what ignore files keep out of the working_dir.
func ReadLocalFiles(r *spec.RuntimeEnv) (ignored []string, _ error) {
	var errs spec.Errors
	path := field.NewPath("runtimeEnv")
	readFileFields(r, &errs, path)
	if len(errs) == 0 {
		checkRuntimeEnv(*r, &errs, path)
	}
	workingDir, _, listErrs := LocalCode(*r)
	return ptr.Deref(workingDir, bundle.Code{}).Ignored, spec.Invalid("step", append(errs, listErrs...)...)
}

func readFileFields(r *spec.RuntimeEnv, errs *spec.Errors, path *field.Path) {
	for _, f := range fileFields(r) {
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
	return read.JSON, spec.Invalid("file", read.Errors...)
}

// LeftOut says which of the ignored names the job does not get otherwise, or returns "". Hidden ones are hardly data.
func LeftOut(f spec.FilesSpec, ignored []string) string {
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
	return fmt.Sprintf("The job did not get %.100q%s, which .gitignore keeps out of working_dir; list data under files.inputs, "+
		"and the rest under runtimeEnv.excludes.", ignored, more)
}

// LocalCode lists the code on this machine. It returns the working_dir, and one entry for each of py_modules, with nil for a URI.
func LocalCode(r spec.RuntimeEnv) (workingDir *bundle.Code, modules []*bundle.Code, _ field.ErrorList) {
	var errs spec.Errors
	list := func(location string, at *field.Path, list func(string, []string) (bundle.Code, error)) *bundle.Code {
		if !spec.IsLocal(location) {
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

// lookUpFiles finds the local paths that a step would fail on here. It may yet run somewhere else.
func lookUpFiles(r *spec.RuntimeEnv, errs *spec.Errors, path *field.Path) {
	lookUp := func(at *field.Path, location string) {
		if spec.IsLocal(location) {
			_, err := os.Stat(location)
			errs.AddIf(err != nil, at, "%v; the path counts from where rayshare runs", err)
		}
	}
	lookUp(path.Child("working_dir"), r.WorkingDir)
	for i, module := range r.PyModules {
		lookUp(path.Child("py_modules").Index(i), module)
	}
	readFileFields(r, errs, path)
}

// Surroundings finds what this process lacks for the step, before a cluster is started for it.
func Surroundings(s *spec.Spec, savesHere bool) error {
	var errs spec.Errors
	for i, name := range s.PassEnv {
		_, set := os.LookupEnv(name)
		errs.AddIf(!set, field.NewPath("passEnv").Index(i), "%s is not set where rayshare runs; export it, or give it to this container", name)
	}
	for i, input := range s.Files.Inputs {
		_, err := os.Stat(input)
		errs.AddIf(err != nil, field.NewPath("files", "inputs").Index(i), "%v; the path counts from the working directory", err)
	}
	if len(s.Files.Outputs) > 0 || savesHere {
		here, _ := os.Getwd()
		probe, err := os.MkdirTemp(".", files.ScratchPattern)
		if err == nil {
			err = os.Remove(probe)
		}
		at := field.NewPath("files", "outputs")
		if savesHere {
			at = field.NewPath("files", "checkpoints")
		}
		errs.AddIf(err != nil, at,
			"go to the working directory, %s, which cannot be written; name another with --directory, or Tekton's param directory", here)
	}
	return spec.Invalid("step", errs...)
}
