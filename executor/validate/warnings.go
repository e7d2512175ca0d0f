package validate

import (
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/executor/spec"
)

// Warnings returns what an effective step is allowed to say, but its author may not mean. filesAtHand is set if its
// local paths can be looked up here.
func Warnings(s spec.Spec, filesAtHand bool) field.ErrorList {
	var errs spec.Errors
	path := field.NewPath("runtimeEnv")
	if filesAtHand {
		lookUpFiles(&s.RuntimeEnv, &errs, path)
	}
	if !hasKnownRay(s.Cluster) {
		// A later Ray takes local:// for a folder that every node has.
		checkAgainstKnownRay(s.RuntimeEnv, &errs, path, "local")
	}
	_, setsOutputs := s.RuntimeEnv.EnvVars[spec.OutputsVariable]
	errs.AddIf(setsOutputs, path.Child("env_vars").Key(spec.OutputsVariable),
		"replaces the path that rayshare reads, so the step will have no outputs; remove it")
	warnOfImage(s, &errs, path)
	warnOfIdleWorkers(s, &errs, field.NewPath("sharing"))
	warnOfCluster(s.Cluster, &errs, field.NewPath("cluster"))
	warnOfResources(&errs, field.NewPath("submitter", "resources"), s.Submitter.Resources)
	return field.ErrorList(errs)
}

func warnOfImage(s spec.Spec, errs *spec.Errors, path *field.Path) {
	r := s.RuntimeEnv
	// Python travels as one of the py_modules.
	hasMore := s.Python != "" || r.WorkingDir != "" ||
		len(r.PyModules)+len(r.Installers())+len(s.Env)+len(s.EnvFrom)+len(s.PassEnv)+len(s.Files.Outputs) > 0
	const advice = "goes only with env_vars and config, so Ray will refuse python, working_dir, py_modules, packages, " +
		"env and files beside it; put them in the image"
	errs.AddIf(hasMore && r.ImageURI != "", path.Child("image_uri"), advice)
	errs.AddIf(hasMore && len(r.Container) > 0, path.Child("container"), advice)
}

func warnOfIdleWorkers(s spec.Spec, errs *spec.Errors, path *field.Path) {
	policy, queued, timeout := s.Sharing, s.Queue.Name != "", path.Child("workersIdleTimeout")
	errs.AddIf(policy.WorkersIdleTimeout != nil && *policy.WorkersIdleTimeout >= *policy.IdleTimeout, timeout,
		"has no effect, since the whole cluster goes after sharing.idleTimeout (%s); raise that", policy.IdleTimeout)
	errs.AddIf(queued && policy.DropsIdleWorkers(), timeout, "has no effect in a queue, since %s; shorten sharing.idleTimeout",
		spec.KueueKeepsWorkers)
	errs.AddIf(queued && policy.KeepsHeadOnly(), path.Child("keepWorkers"), "has no effect in a queue, since %s; shorten sharing.keepFor",
		spec.KueueKeepsWorkers)
}
