package submitter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	jsonpatch "github.com/evanphx/json-patch/v5"
	corev1 "k8s.io/api/core/v1"

	"github.com/rayshare/rayshare/internal/lib/artifact"
	"github.com/rayshare/rayshare/internal/lib/bundle"
	"github.com/rayshare/rayshare/internal/lib/jobdir"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
)

// Extras are what a job takes and gives besides its runtime environment. Its submitter adds them to the job.
type Extras struct {
	// Env is as in the step. The values that it takes from elsewhere are in the submitter pod's own environment.
	Env []corev1.EnvVar `json:"env,omitempty"`
	// Passed is the URI of a package with further variables.
	Passed    string        `json:"passed,omitempty"`
	Artifacts *artifact.Set `json:"artifacts,omitempty"`
	// OwnFolder starts the job in a folder of its own, and Outputs says that files will be fetched from there.
	OwnFolder bool   `json:"ownFolder,omitempty"`
	Outputs   bool   `json:"outputs,omitempty"`
	LogFolder string `json:"logFolder"`
}

// Launch is a job as Ray gets it, and the packages that Ray must have by then.
type Launch struct {
	Job      rayjobs.Submission
	Packages []bundle.Package
}

// Upload sees to it that Ray has the packages. It holds them for ten minutes from then.
func (l Launch) Upload(ctx context.Context, ray rayjobs.Client) error {
	for _, p := range l.Packages {
		if err := ray.EnsurePackage(ctx, p.URI, p.Write); err != nil {
			return fmt.Errorf("uploading the job's files: %w", err)
		}
	}
	return nil
}

// launchFields are the fields of a runtime environment that a launch reads or changes.
type launchFields struct {
	WorkingDir string            `json:"working_dir"`
	PyModules  []string          `json:"py_modules,omitempty"`
	EnvVars    map[string]string `json:"env_vars"`
	Excludes   []string          `json:"excludes,omitempty"`
}

// Surroundings are what the process that launches a job has for it.
type Surroundings struct {
	// Environ is the submitter pod's environment, as os.Environ gives it.
	Environ []string
	// Store loads inputs into the folder Scratch.
	Store   artifact.Store
	Scratch string
	// Note, if set, is told what is left out.
	Note func(format string, args ...any)
}

// Launch adds the extras to the job.
func (s Submission) Launch(ctx context.Context, around Surroundings) (Launch, error) {
	launch := Launch{Job: s.Job}
	if s.Extras == nil {
		return launch, nil
	}
	fields := launchFields{EnvVars: map[string]string{}}
	if err := json.Unmarshal(s.Job.RuntimeEnv, &fields); err != nil {
		return launch, err
	}
	launcher := jobdir.Launcher{JobID: s.Job.ID, OwnFolder: s.Extras.OwnFolder, Outputs: s.Extras.Outputs}
	for i, input := range s.Extras.inputs() {
		p, err := around.pack(ctx, input, filepath.Join(around.Scratch, "input-"+strconv.Itoa(i)), fields.Excludes)
		switch {
		case input.Optional && errors.Is(err, artifact.ErrNotFound):
			continue
		case errors.Is(err, artifact.ErrTooLarge):
			return launch, fmt.Errorf("input artifact %s: %w, which takes %d MiB packed and %d unpacked; name it under files.byReference, and let the job read $%s; or, for Git, set depth, singleBranch and branch",
				input.Name, artifact.ErrTooLarge, bundle.MaxSize>>20, artifact.MaxUnpacked>>20, input.Variable())
		case err != nil:
			return launch, fmt.Errorf("input artifact %s could not be loaded: %w", input.Name, err)
		case filepath.Clean(input.Path) == ".":
			fields.WorkingDir = p.URI
		default:
			launcher.Inputs = append(launcher.Inputs, p.URI)
		}
		launch.Packages = append(launch.Packages, p)
	}
	values := s.Extras.variables(around)
	// As in a container, a variable that the step names wins over envFrom.
	maps.DeleteFunc(values, func(name, _ string) bool {
		_, named := fields.EnvVars[name]
		return named
	})
	if len(values) > 0 {
		p, err := jobdir.Variables(s.Job.ID, values)
		if err != nil {
			return launch, err
		}
		launch.Packages, launcher.Variables = append(launch.Packages, p), append(launcher.Variables, p.URI)
	}
	if s.Extras.Passed != "" {
		launcher.Variables = append(launcher.Variables, s.Extras.Passed)
	}
	if !launcher.OwnFolder && len(launcher.Variables) == 0 {
		return launch, nil
	}
	if fields.WorkingDir == "" {
		empty := jobdir.Empty(s.Job.ID)
		launch.Packages, fields.WorkingDir = append(launch.Packages, empty), empty.URI
	}
	fields.PyModules = slices.Concat(fields.PyModules, launcher.Inputs, launcher.Variables)
	fields.EnvVars[jobdir.HookVariable] = launcher.Hook()
	launch.Job.Entrypoint = launcher.Guard(s.Job.Entrypoint)
	patch, err := json.Marshal(fields)
	if err == nil {
		launch.Job.RuntimeEnv, err = jsonpatch.MergePatch(s.Job.RuntimeEnv, patch)
	}
	return launch, err
}

// inputs returns the inputs to copy, each after those that it may lie within.
func (e *Extras) inputs() []artifact.Artifact {
	if e.Artifacts == nil {
		return nil
	}
	inputs := artifact.Copied(e.Artifacts.Inputs)
	slices.SortStableFunc(inputs, func(a, b artifact.Artifact) int { return len(filepath.Clean(a.Path)) - len(filepath.Clean(b.Path)) })
	return inputs
}

func (s Surroundings) pack(ctx context.Context, input artifact.Artifact, folder string, excludes []string) (bundle.Package, error) {
	if err := os.Mkdir(folder, fs.ModePerm); err != nil {
		return bundle.Package{}, err
	}
	defer os.RemoveAll(folder) //nolint:errcheck // it only frees room early
	loaded := jobdir.Input{Location: filepath.Join(folder, "loaded"), Path: filepath.Clean(input.Path)}
	if loaded.Path == "." {
		loaded.Excludes = excludes
	}
	var err error
	if loaded.Modes, err = s.Store.Load(ctx, input, loaded.Location, bundle.MaxSize); err != nil {
		return bundle.Package{}, err
	}
	return loaded.Pack(folder + ".zip")
}
