package spec

import (
	"os"

	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Warnings returns what an effective step is allowed to say, but its author may not mean. filesAtHand is set if its
// local paths can be looked up here.
func (s Spec) Warnings(filesAtHand bool) field.ErrorList {
	var errs Errors
	path := field.NewPath("runtimeEnv")
	if filesAtHand {
		s.RuntimeEnv.lookUpFiles(&errs, path)
	}
	if !s.Cluster.hasKnownRay() {
		// A later Ray takes local:// for a folder that every node has.
		s.RuntimeEnv.checkAgainstKnownRay(&errs, path, "local")
	}
	_, setsOutputs := s.RuntimeEnv.EnvVars[OutputsVariable]
	errs.AddIf(setsOutputs, path.Child("env_vars").Key(OutputsVariable), "replaces the path that rayshare reads, so the step will have no outputs; remove it")
	s.warnOfImage(&errs, path)
	s.warnOfIdleWorkers(&errs, field.NewPath("sharing"))
	s.Cluster.warn(&errs, field.NewPath("cluster"))
	warnOfResources(&errs, field.NewPath("submitter", "resources"), s.Submitter.Resources)
	return field.ErrorList(errs)
}

// lookUpFiles finds the local paths that a step would fail on here. It may yet run somewhere else.
func (r *RuntimeEnv) lookUpFiles(errs *Errors, path *field.Path) {
	lookUp := func(at *field.Path, location string) {
		if isLocal(location) {
			_, err := os.Stat(location)
			errs.AddIf(err != nil, at, "%v; the path counts from where rayshare runs", err)
		}
	}
	lookUp(path.Child("working_dir"), r.WorkingDir)
	for i, module := range r.PyModules {
		lookUp(path.Child("py_modules").Index(i), module)
	}
	r.readFileFields(errs, path)
}

func (s Spec) warnOfImage(errs *Errors, path *field.Path) {
	r := s.RuntimeEnv
	// Python travels as one of the py_modules.
	hasMore := s.Python != "" || r.WorkingDir != "" || len(r.PyModules)+len(r.Installers())+len(s.Env)+len(s.EnvFrom)+len(s.PassEnv)+len(s.Files.Outputs) > 0
	const advice = "goes only with env_vars and config, so Ray will refuse python, working_dir, py_modules, packages, env and files beside it; put them in the image"
	errs.AddIf(hasMore && r.ImageURI != "", path.Child("image_uri"), advice)
	errs.AddIf(hasMore && len(r.Container) > 0, path.Child("container"), advice)
}
