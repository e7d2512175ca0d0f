package submitter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/checkpoint"
	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/agent"
	"github.com/rayshare/rayshare/internal/ray/raytest"
)

// These are the stored formats.
const (
	goldenArtifacts = `"artifacts":{"inputs":[{"name":"data","path":"d","location":{}},{"name":"code","path":".","location":{}},{"name":"absent","path":"x","optional":true,"location":{}}],
	"outputs":[{"name":"table","location":{},"reference":{"uri":"s3://b/t"}},{"name":"model","path":"model","location":{}}],
	"log":{"name":"main-logs","location":{}},
	"repository":{},"serviceAccount":"workflow","credentials":[{"secret":{"name":"store"}}]}`
	goldenJob = `"session":"session_0","submission":{"submission_id":"job","entrypoint":"work","runtime_env":{"pip":["a"],"env_vars":{"A":"1"}}}`
	goldenEnv = `"env":[{"name":"TOKEN","valueFrom":{"secretKeyRef":{"name":"s","key":"k"}}}]`
	goldenV2  = `{"version":2,` + goldenJob + `,"extras":{` + goldenEnv +
		`,"passed":"gcs://passed.zip","ownFolder":true,"logFolder":"/logs",` + goldenArtifacts + `}}`
	goldenV3 = `{"version":3,` + goldenJob + `,"extras":{` + goldenEnv +
		`,"python":"pass","excludes":["*.env"],"folder":{"outputs":["model"]},` + goldenArtifacts + `}}`
)

// fakeStore fails for the names in errs. Each input is a folder with the files <name> and secret.env.
type fakeStore struct {
	errs  map[string]error
	saved map[string]string
}

func (s fakeStore) Open(_ context.Context, input artifact.Artifact, _ *node.Meter) (Input, error) {
	return Input{Tree: func(sink files.Sink) error {
		return errors.Join(sink(files.Entry{Name: input.Name, Mode: files.FileMode}, strings.NewReader("")),
			sink(files.Entry{Name: "secret.env", Mode: files.FileMode}, strings.NewReader("")))
	}}, s.errs[input.Name]
}

func (s fakeStore) Save(_ context.Context, output artifact.Artifact, tree files.Source, _ int64) error {
	return errors.Join(s.errs[output.Name], tree(func(_ files.Entry, contents io.Reader) error {
		text, err := io.ReadAll(contents)
		s.saved[output.Name] += string(text)
		return err
	}))
}

func (s fakeStore) Check(_ context.Context, output artifact.Artifact) (bool, error) {
	return true, s.errs[output.Name]
}

func (fakeStore) Folder(artifact.Artifact) checkpoint.Store { return nil }

// runWithExtras also returns what the job was given. That writes its model.
func runWithExtras(t *testing.T, order string, errs map[string]error) (report Report, ray *raytest.Ray, store fakeStore,
	outfit agent.Outfit) {
	pod, ray, _ := newPod(t)
	ray.SucceedAtOnce()
	ray.Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.URL.Path == "/api/jobs/" {
			var err error
			outfit, err = ray.Head.Enter(t.Context(), agent.Entry{Hook: node.Hook{Job: "job"}, Process: os.Getpid()})
			assert.NoError(t, errors.Join(err, os.WriteFile(filepath.Join(outfit.Folder, "model"), []byte("weights"), 0o600)))
		}
		next.ServeHTTP(w, request)
	})
	errs["absent"] = ErrNotFound
	store = fakeStore{errs: errs, saved: map[string]string{}}
	pod.Node, pod.ReportPath, pod.Environ = ray.NodeAgent(), filepath.Join(t.TempDir(), "report"), []string{"RAYSHARE_ENV_0=hunter2\xff",
		"RAYSHARE_ENV_FROM_A=loses"}
	pod.OpenStore = func(*artifact.Set, Surroundings) (Store, error) { return store, nil }
	require.NoError(t, os.WriteFile(pod.SubmissionPath, []byte(order), 0o600))
	require.NoError(t, pod.Run(t.Context()))
	text, err := os.ReadFile(pod.ReportPath)
	require.NoError(t, err)
	report, found := ReadReport(string(text))
	require.True(t, found)
	return report, ray, store, outfit
}

func TestStoredExtrasOpenWhole(t *testing.T) {
	var submission Submission
	require.NoError(t, json.Unmarshal([]byte(goldenV3), &submission))
	again, err := json.Marshal(submission)
	require.NoError(t, err)
	assert.JSONEq(t, goldenV3, string(again))
}

func TestJobOfAnEarlierDriverNeverRunsWithoutItsExtras(t *testing.T) {
	report, ray, _, _ := runWithExtras(t, goldenV2, map[string]error{})
	assert.True(t, report.Unsent)
	assert.Contains(t, report.Problem, "upgrade that program")
	assert.Empty(t, ray.Accepted())
}

func TestPodSendsInputsAndVariablesAndStoresOutputsAndTheLog(t *testing.T) {
	report, ray, store, outfit := runWithExtras(t, goldenV3, map[string]error{})
	assert.Equal(t, Report{Version: 1, Outputs: []Outcome{StoredFolder, Stored}, Log: true}, report)
	assert.Equal(t, map[string]string{"main-logs": "done\n", "model": "weights"}, store.saved)
	entries, err := files.Scan(outfit.Folder)
	require.NoError(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	assert.Equal(t, []string{".", "code", "d", "d/data", "d/secret.env", "model"}, names, "excludes are for the code alone")
	assert.Equal(t, "hunter2\xff s3://b/t", string(outfit.Variables["TOKEN"])+" "+string(outfit.Variables["RAYSHARE_ARTIFACT_TABLE"]))
	assert.NotContains(t, outfit.Variables, "A")
	assert.JSONEq(t, `{"pip":["a"],"env_vars":{"A":"1"}}`, string(ray.Accepted()[0].RuntimeEnv))
	assert.Empty(t, ray.Uploads())
}

func TestPodReportsWhatItCouldNotMove(t *testing.T) {
	report, ray, _, _ := runWithExtras(t, goldenV3,
		map[string]error{"data": errors.New(`Get "https://me:hunter2@host/a?signature=hunter2": refused`)})
	assert.Equal(t, Report{Version: 1, Unsent: true, Problem: `input artifact data could not be loaded: Get "https://host/a": refused`},
		report)
	assert.Empty(t, ray.Accepted())

	report, _, _, _ = runWithExtras(t, goldenV3, map[string]error{"table": ErrNotFound, "main-logs": fmt.Errorf("no bucket: %w", ErrNotFound)})
	assert.Equal(t, []Outcome{Missing, Stored}, report.Outputs)
	assert.False(t, report.Log)
	assert.Contains(t, report.Problem, "its log could not be archived: no bucket")
}

func TestLargestReportFitsIntoATerminationMessage(t *testing.T) {
	report := Report{Unsent: true, Invalid: true, Log: true, Outputs: slices.Repeat([]Outcome{Missing}, MaxOutputs)}
	report.Fail(errors.New(strings.Repeat("<", 10_000)))
	text, err := report.encode()
	require.NoError(t, err)
	assert.Less(t, len(text), 4096)
}

func TestVariablesAreThoseOfAContainer(t *testing.T) {
	fromSecret := &corev1.EnvVarSource{SecretKeyRef: &corev1.SecretKeySelector{}}
	extras := Extras{Env: []corev1.EnvVar{
		{Name: "EARLY", Value: "$(TOKEN) $(DB_USER)"}, {Name: "TOKEN", ValueFrom: fromSecret}, {Name: "OPTIONAL", ValueFrom: fromSecret},
		{Name: "DB_HOST", Value: "$(TOKEN) $$(TOKEN) $$ $(HOME) $"},
	}}
	var container corev1.Container
	AskKubelet(&container, extras.Env, []corev1.EnvFromSource{{Prefix: "DB_"}})
	prefix := container.EnvFrom[0].Prefix
	var notes []string
	values := extras.variables(Surroundings{
		Environ: []string{"HOME=/", container.Env[0].Name + "=a=$(DB_USER)", prefix + "USER=me", prefix + "HOST=replaced",
			prefix + "tls.crt=hunter2"},
		Note: func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) },
	})
	//nolint:gosec // made up
	assert.Equal(t, map[string]string{"EARLY": "$(TOKEN) me", "TOKEN": "a=$(DB_USER)", "DB_USER": "me",
		"DB_HOST": "a=$(DB_USER) $(TOKEN) $ $(HOME) $"}, values)
	require.Len(t, notes, 1)
	assert.Contains(t, notes[0], `"DB_tls.crt"`)
	assert.NotContains(t, notes[0], "hunter2")
}
