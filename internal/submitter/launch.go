package submitter

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/checkpoint"
	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/files/bundle"
	"github.com/rayshare/rayshare/internal/node"
)

// PythonModule is what a step's source is called. As a module it is on every node, so tracebacks show its lines wherever they arise.
const PythonModule = "rayshare_step"

// Extras are what a job takes and gives besides its runtime environment.
type Extras struct {
	// Env is as in the step. The values that it takes from elsewhere are in the submitter pod's own environment.
	Env       []corev1.EnvVar `json:"env,omitempty"`
	Artifacts *artifact.Set   `json:"artifacts,omitempty"`
	// Folder is set if the node agent has to be told of the job. It has the outputs, and the code that the head has already.
	Folder *node.Job `json:"folder,omitempty"`
	Python string    `json:"python,omitempty"`
	// Excludes are .gitignore patterns for an input that is the job's code.
	Excludes []string `json:"excludes,omitempty"`
	// CheckpointInterval goes with Folder.Checkpoints.
	CheckpointInterval time.Duration `json:"checkpointInterval,omitempty"`
}

// Surroundings are what the process that submits a job has for it.
type Surroundings struct {
	Node  node.Client
	Meter *node.Meter
	// Environ is the submitter pod's environment, as os.Environ gives it.
	Environ []string
	// Store may keep files of its own in the folder Scratch.
	Store   Store
	Scratch string
	// Keeper is set if this process saves the job's checkpoints.
	Keeper *checkpoint.Keeper
	// Note, if set, is told what is left out.
	Note func(format string, args ...any)
}

// Prepare gives the node agent all that the job takes. It may be repeated.
func (s Submission) Prepare(ctx context.Context, around Surroundings) error {
	if s.Extras == nil || s.Extras.Folder == nil {
		return nil
	}
	defer around.Node.Share(ctx, s.Job.ID, around.Meter)()
	job := *s.Extras.Folder
	job.Inputs, job.Modules = slices.Clone(job.Inputs), slices.Clone(job.Modules)
	if s.Extras.Python != "" {
		module, err := around.SendCode(ctx, s.Job.ID, bundle.Source(PythonModule+".py", s.Extras.Python))
		if err != nil {
			return err
		}
		job.Modules = append(job.Modules, module)
	}
	for _, input := range s.Extras.inputs() {
		switch loaded, err := around.load(ctx, s.Job.ID, input, s.Extras.Excludes); {
		case input.Optional && errors.Is(err, ErrNotFound):
		case err != nil:
			return fmt.Errorf("input artifact %s could not be loaded: %w", input.Name, err)
		default:
			job.Inputs = append(job.Inputs, loaded)
		}
	}
	if around.Keeper != nil {
		restored, saved, err := around.Keeper.Restore(ctx, around.Meter)
		if err != nil {
			return err
		} else if !saved.IsZero() {
			around.Note("the job starts with the checkpoints of %s", saved.Format(time.RFC3339))
		}
		job.Inputs = append(job.Inputs, restored)
	}
	var environment struct {
		EnvVars map[string]string `json:"env_vars"`
	}
	if err := json.Unmarshal(s.Job.RuntimeEnv, &environment); err != nil {
		return err
	}
	job.Variables = node.Variables{}
	for name, value := range s.Extras.variables(around) {
		// As in a container, a variable that the step names wins over envFrom.
		if _, named := environment.EnvVars[name]; !named {
			job.Variables[name] = []byte(value)
		}
	}
	return around.Node.Register(ctx, s.Job.ID, job)
}

// SendCode sees to it that the head has local code or data for a job.
func (s Surroundings) SendCode(ctx context.Context, job string, code bundle.Code) (node.Input, error) {
	what := code.Name
	if what == "." {
		what = "the code"
	}
	s.Meter.Begin("reading "+what, code.Size)
	counted := code
	counted.Tree = s.Meter.Count(code.Tree)
	hash, tree, err := counted.Hashed()
	if err == nil {
		s.Meter.Begin("sending "+what, code.Size)
		_, err = s.Node.EnsurePack(ctx, job, hash, code.Size, tree.Under(Top))
	}
	if err != nil {
		return node.Input{}, fmt.Errorf("sending %s: %w", what, err)
	}
	return node.Input{Pack: hash, Path: code.Name}, nil
}

// inputs returns the inputs to copy, each after those that it may lie within.
func (e *Extras) inputs() []artifact.Artifact {
	if e.Artifacts == nil {
		return nil
	}
	inputs := artifact.Copied(e.Artifacts.Inputs)
	length := func(a artifact.Artifact) int { return len(path.Join("/", a.Path)) }
	slices.SortStableFunc(inputs, func(a, b artifact.Artifact) int { return length(a) - length(b) })
	return inputs
}

// load sends an input from its store to the head, unless that has the same version.
func (s Surroundings) load(ctx context.Context, job string, input artifact.Artifact, excludes []string) (node.Input, error) {
	s.Meter.Begin("loading input artifact "+input.Name, 0)
	opened, err := s.Store.Open(ctx, input, s.Meter)
	if err != nil {
		return node.Input{}, err
	}
	loaded := node.Input{Pack: node.OncePrefix + rand.Text(), Path: path.Clean(input.Path), Modes: opened.Modes}
	if loaded.Path != "." {
		excludes = nil
	} else if len(excludes) > 0 {
		opened.Tree, opened.Least = s.without(excludes, opened.Tree), 0
	}
	if opened.Version != "" {
		loaded.Pack = fmt.Sprintf("%.20x", sha256.Sum256(fmt.Appendf(nil, "%q %q", opened.Version, excludes)))
	}
	sent, err := s.Node.EnsurePack(ctx, job, loaded.Pack, opened.Least, opened.Tree)
	if err == nil && !sent && opened.CheckAccess != nil {
		err = opened.CheckAccess()
	}
	return loaded, err
}

// without leaves files out before they reach the cluster. That takes a stop on this disk, since an archive's top is known only at its end.
func (s Surroundings) without(excludes []string, tree files.Source) files.Source {
	return func(sink files.Sink) error {
		pack, err := os.Create(filepath.Join(s.Scratch, "code"))
		if err != nil {
			return err
		}
		defer os.Remove(pack.Name()) //nolint:errcheck // it only frees room early
		if err := errors.Join(files.WritePack(pack, tree), pack.Close()); err != nil {
			return err
		}
		entries, err := files.Index(pack.Name())
		if err != nil {
			return err
		}
		excluded, gone := bundle.Excluder(excludes), map[string]bool{}
		return files.From(slices.DeleteFunc(files.Unwrap(entries), func(entry files.Entry) bool {
			gone[entry.Name] = entry.Name != "." && (gone[path.Dir(entry.Name)] || excluded(entry.Name, entry.Mode.IsDir()))
			return gone[entry.Name]
		})).Under(Top)(sink)
	}
}
