package spec

import (
	"os"
	"regexp"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/internal/lib/pip"
	"github.com/rayshare/rayshare/sharing"
)

var (
	// hashed matches a commit or a checksum: seven or more hexadecimal digits that stand alone.
	hashed = regexp.MustCompile(`(?:^|[^a-zA-Z0-9]|\+g)[0-9a-f]{7,}(?:[^a-zA-Z0-9]|$)`)
	// versioned matches v2, 1.4 and a date.
	versioned = regexp.MustCompile(`(?:^|[^a-zA-Z0-9])v\d|\d\.\d|\d{4}-\d\d-\d\d`)
	// authority matches the start of a URL, whose address or password is no sign of a version.
	authority = regexp.MustCompile(`^[^/]*://[^/]*`)
)

// Warnings returns what an effective step is allowed to say, but its author may not mean. filesAtHand is set if its
// local paths can be looked up here, and noPool if its run is known to have no pool label.
func (s Spec) Warnings(filesAtHand, noPool bool) field.ErrorList {
	var errs Errors
	path := field.NewPath("runtimeEnv")
	if filesAtHand {
		s.RuntimeEnv.lookUpFiles(&errs, path)
	}
	if !s.Cluster.hasKnownRay() {
		s.RuntimeEnv.checkAgainstKnownRay(&errs, path)
	}
	_, setsOutputs := s.RuntimeEnv.EnvVars[OutputsVariable]
	errs.AddIf(setsOutputs, path.Child("env_vars").Key(OutputsVariable), "replaces the path that rayshare reads, so the step will have no outputs; remove it")
	s.warnOfImage(&errs, path)
	s.warnOfStaleCode(&errs, path, noPool)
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

// warnOfStaleCode finds code that Ray caches under a text which may stay the same while the code changes.
func (s Spec) warnOfStaleCode(errs *Errors, path *field.Path, noPool bool) {
	existing := s.Cluster.Existing != ""
	if s.Sharing.Scope == sharing.ScopeStep {
		return
	}
	cure := "put a new version or a commit into the name of each build"
	if !existing {
		cure += ", or set sharing.scope to step"
	}
	for at, line := range s.RuntimeEnv.requirements(path) {
		location := pip.Parse(line).Location
		name := authority.ReplaceAllString(location, "")
		// Every wheel has a version in its name, also one that is built again and again.
		pinned := hashed.MatchString(name) || strings.Contains(line, "--hash") || versioned.MatchString(name) && !strings.Contains(name, ".whl")
		errs.AddIf(location != "" && !pinned, at, "may install old code, since a shared cluster keeps what it first installed for this list; %s", cure)
	}
	betweenRuns := s.Sharing.Scope == sharing.ScopeLabels && (len(s.Sharing.LabelKeys) > 0 || !noPool)
	for _, code := range s.RuntimeEnv.remoteCode(path) {
		switch {
		case hashed.MatchString(code.path) || versioned.MatchString(code.path):
		case existing:
			errs.AddIf(true, code.field, "may run old code, since an existing cluster keeps what it first downloaded from this URI; %s", cure)
		default:
			errs.AddIf(betweenRuns && !code.hasQuery, code.field, "may run old code if it is replaced while another run's job uses the same URI; %s", cure)
		}
	}
}
