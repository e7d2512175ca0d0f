package validate

import (
	"path"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/internal/submitter"
)

// Transfers returns the mistakes in what an effective step from source takes and gives.
func Transfers(s *spec.Spec, source spec.Source) field.ErrorList {
	var errs spec.Errors
	checkLocal(s.RuntimeEnv, &errs, source.LocalFiles)
	outputs := field.NewPath("files", "outputs")
	errs.AddIf(len(s.PassEnv) > 0 &&
		!source.LocalFiles, field.NewPath("passEnv"), "is for rayshare run, and this step has no such process; use env or envFrom")
	errs.AddIf(len(s.Files.Outputs) > 0 &&
		!source.LocalFiles, outputs, "is for rayshare run, and this step has no working directory; in Argo, declare outputs.artifacts")
	errs.AddIf(len(s.Files.Outputs) > submitter.MaxOutputs, outputs, "must have at most %d paths; put the files in a folder",
		submitter.MaxOutputs)
	for i, output := range s.Files.Outputs {
		jobPath(&errs, outputs.Index(i), output)
		errs.AddIf(strings.ContainsAny(output, "*?"), outputs.Index(i), "takes no wildcard; put the files in a folder, and name that")
	}
	inputs := field.NewPath("files", "inputs")
	errs.AddIf(len(s.Files.Inputs) > 0 &&
		!source.LocalFiles, inputs, "is for rayshare run, and this step has no working directory; in Argo, declare inputs.artifacts")
	for i, input := range s.Files.Inputs {
		jobPath(&errs, inputs.Index(i), input)
		errs.AddIf(strings.ContainsAny(input, "*?"), inputs.Index(i), "takes no wildcard; name the folder")
		errs.AddIf(input != "" &&
			path.Clean(input) == ".", inputs.Index(i), "would send all that .gitignore keeps out, secrets too; name the files or folders")
	}
	var set artifact.Set
	if source.Artifacts != nil {
		set = *source.Artifacts
	}
	errs.AddIf(s.Prewarm && len(set.Inputs)+len(set.Outputs)+len(set.Values)+len(s.Files.Inputs)+len(s.Files.Outputs) > 0,
		field.NewPath("prewarm"), "runs no job, so it takes and gives no files; remove them")
	checkArtifacts(s, &errs, set)
	checkCheckpoints(s, &errs, source, set)
	return field.ErrorList(errs)
}

// jobPath adds an error unless name is a place in the job's folder.
func jobPath(errs *spec.Errors, at *field.Path, name string) {
	switch {
	case name == "":
		errs.AddIf(true, at, "is required: a path in the job's folder, such as data")
	case path.IsAbs(name):
		errs.AddIf(true, at, "must be relative to the job's folder, since jobs share a cluster's disk; write %q, and have the job use that",
			path.Base(name))
	default:
		errs.AddIf(!filepath.IsLocal(name) || strings.ContainsRune(name, 0), at, "must stay within the job's folder; remove the ..")
	}
}

func checkArtifacts(s *spec.Spec, errs *spec.Errors, set artifact.Set) {
	var names []string
	variables, places := map[string]bool{}, map[string]string{}
	for _, side := range []struct {
		name      string
		artifacts []artifact.Artifact
	}{{"inputs", set.Inputs}, {"outputs", set.Outputs}} {
		for _, a := range side.artifacts {
			at, place := field.NewPath(side.name, "artifacts").Key(a.Name), path.Clean(a.Path)
			errs.AddIf(a.Problem != "", at, "%s", a.Problem)
			if names = append(names, a.Name); slices.Contains(s.Files.ByReference, a.Name) {
				errs.AddIf(a.Location != nil &&
					a.Reference == nil, at, "has no URI that the job could use; take it out of files.byReference, or use another store")
				errs.AddIf(variables[a.Variable()], at, "would share $%s with another artifact; rename one", a.Variable())
				variables[a.Variable()] = true
				continue
			}
			if jobPath(errs, at.Child("path"), a.Path); side.name == "inputs" && a.Path != "" {
				errs.AddIf(places[place] != "", at.Child("path"), "is also that of %s; give each input its own", places[place])
				errs.AddIf(place == "." &&
					s.RuntimeEnv.WorkingDir != "", at.Child("path"), "makes it the job's code, and so does runtimeEnv.working_dir; keep one")
				places[place] = a.Name
			}
		}
	}
	for _, value := range set.Values {
		jobPath(errs, field.NewPath("outputs", "parameters").Key(value.Name).Child("valueFrom", "path"), value.Path)
	}
	errs.AddIf(len(set.Outputs) > submitter.MaxOutputs, field.NewPath("outputs", "artifacts"),
		"must be at most %d; put the files in a folder", submitter.MaxOutputs)
	for i, name := range s.Files.ByReference {
		advice := "it is for the artifacts of an Argo plugin template"
		if len(names) > 0 {
			advice = strict.Suggest(name, names)
		}
		errs.AddIf(!slices.Contains(names, name) &&
			name != artifact.CheckpointsName, field.NewPath("files", "byReference").Index(i), "the step has no artifact %q; %s", name, advice)
	}
}

func checkCheckpoints(s *spec.Spec, errs *spec.Errors, source spec.Source, set artifact.Set) {
	at, folder := field.NewPath("files", "checkpoints"), s.Files.CopiedCheckpoints()
	errs.AddIf(s.Files.CheckpointInterval != nil &&
		s.Files.Interval() < time.Second, field.NewPath("files", "checkpointInterval"), "must be at least 1s")
	if !s.Files.HasCheckpoints(&set) {
		return
	}
	errs.AddIf(s.Prewarm, at, "is of no use to a prewarm step, which runs no job; remove it")
	if folder == "" {
		byReference := field.NewPath("files", "byReference")
		errs.AddIf(!source.HasStore, byReference,
			"checkpoints need Argo's artifact repository; here, give the job a URI of your own that ends in $%s", node.StepVariable)
		errs.AddIf(set.Has(artifact.CheckpointsName), byReference,
			"checkpoints means both files.checkpoints and an artifact; rename the artifact")
		return
	}
	jobPath(errs, at, s.Files.Checkpoints)
	errs.AddIf(folder == "." || strings.ContainsAny(folder, "*?"), at, "must name a folder of its own, such as checkpoints")
	errs.AddIf(!source.HasStore && !source.LocalFiles, at, "has nowhere to go, since this step has no working directory; use the StepAction")
	given := slices.Clone(s.Files.Inputs)
	for _, input := range set.Inputs {
		given = append(given, input.Path)
	}
	for _, name := range given {
		_, within := files.Within(folder, path.Clean(name))
		errs.AddIf(within, at, "starts with what was saved, and so cannot hold the input %q; give that another path", name)
	}
}
