package submitter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/rayshare/rayshare/internal/lib/artifact"
	"github.com/rayshare/rayshare/internal/lib/rayjobs/raytest"
)

// goldenExtras is the stored format.
const goldenExtras = `{"version":2,"session":"session_0","submission":{"submission_id":"job","entrypoint":"work","runtime_env":{"pip":["a"],"env_vars":{"A":"1"}}},
	"extras":{"env":[{"name":"TOKEN","valueFrom":{"secretKeyRef":{"name":"s","key":"k"}}}],"passed":"gcs://passed.zip","ownFolder":true,"logFolder":"/logs",
	"artifacts":{"inputs":[{"name":"data","path":"data","location":{}},{"name":"code","path":".","location":{}},{"name":"absent","path":"x","optional":true,"location":{}}],
	"outputs":[{"name":"table","location":{},"reference":{"uri":"s3://b/t"}}],"log":{"name":"main-logs","location":{}},"repository":{},"serviceAccount":"workflow",
	"credentials":[{"secret":{"name":"store"}}]}}}`

// fakeStore fails for the names in errs.
type fakeStore struct {
	errs  map[string]error
	saved map[string]string
}

func (s fakeStore) Load(_ context.Context, input artifact.Artifact, path string, _ int64) (artifact.Modes, error) {
	return artifact.Modes{}, errors.Join(s.errs[input.Name], os.MkdirAll(filepath.Join(path, input.Name), 0o750))
}

func (s fakeStore) Save(_ context.Context, output artifact.Artifact, path string) error {
	text, err := os.ReadFile(path)
	s.saved[output.Name] = string(text)
	return errors.Join(err, s.errs[output.Name])
}

func (s fakeStore) Check(_ context.Context, output artifact.Artifact) error {
	return s.errs[output.Name]
}

func runWithExtras(t *testing.T, errs map[string]error) (Report, *raytest.Ray, fakeStore) {
	pod, ray, _ := newPod(t)
	ray.SucceedAtOnce()
	errs["absent"] = artifact.ErrNotFound
	store := fakeStore{errs: errs, saved: map[string]string{}}
	pod.ReportPath, pod.Environ = filepath.Join(t.TempDir(), "report"), []string{"RAYSHARE_ENV_0=hunter2"}
	pod.OpenStore = func(*artifact.Set) (artifact.Store, error) { return store, nil }
	require.NoError(t, os.WriteFile(pod.SubmissionPath, []byte(goldenExtras), 0o600))
	require.NoError(t, pod.Run(t.Context()))
	text, err := os.ReadFile(pod.ReportPath)
	require.NoError(t, err)
	report, found := ReadReport(string(text))
	require.True(t, found)
	return report, ray, store
}

func TestStoredExtrasOpenWhole(t *testing.T) {
	var submission Submission
	require.NoError(t, json.Unmarshal([]byte(goldenExtras), &submission))
	again, err := json.Marshal(submission)
	require.NoError(t, err)
	assert.JSONEq(t, goldenExtras, string(again))
}

func TestPodSendsInputsAndVariablesAndStoresTheLog(t *testing.T) {
	report, ray, store := runWithExtras(t, map[string]error{})
	assert.Equal(t, Report{Version: 1, Outputs: []Outcome{Stored}, Log: true}, report)
	assert.Equal(t, map[string]string{"main-logs": "done\n"}, store.saved)
	uploads, job := ray.Uploads(), ray.Accepted()[0]
	require.Len(t, uploads, 3)
	var environment launchFields
	require.NoError(t, json.Unmarshal(job.RuntimeEnv, &environment))
	assert.Equal(t, "gcs://"+uploads[0], environment.WorkingDir)
	assert.Equal(t, []string{"gcs://" + uploads[1], "gcs://" + uploads[2], "gcs://passed.zip"}, environment.PyModules)
	assert.Contains(t, string(job.RuntimeEnv), `"pip":["a"]`)
	assert.NotRegexp(t, "hunter2|s3://", string(job.RuntimeEnv)+job.Entrypoint)
}

func TestPodReportsWhatItCouldNotMove(t *testing.T) {
	report, ray, _ := runWithExtras(t, map[string]error{"data": errors.New(`Get "https://me:hunter2@host/a?signature=hunter2": refused`)})
	assert.Equal(t, Report{Version: 1, Unsent: true, Problem: `input artifact data could not be loaded: Get "https://host/a": refused`}, report)
	assert.Empty(t, ray.Accepted())

	report, _, _ = runWithExtras(t, map[string]error{"data": artifact.ErrTooLarge})
	assert.True(t, report.Invalid)
	assert.Contains(t, report.Problem, "files.byReference")

	report, _, _ = runWithExtras(t, map[string]error{"table": artifact.ErrNotFound, "main-logs": fmt.Errorf("no bucket: %w", artifact.ErrNotFound)})
	assert.Equal(t, []Outcome{Missing}, report.Outputs)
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
		Environ: []string{"HOME=/", container.Env[0].Name + "=a=$(DB_USER)", prefix + "USER=me", prefix + "HOST=replaced", prefix + "tls.crt=hunter2"},
		Note:    func(format string, args ...any) { notes = append(notes, fmt.Sprintf(format, args...)) },
	})
	//nolint:gosec // made up
	assert.Equal(t, map[string]string{"EARLY": "$(TOKEN) me", "TOKEN": "a=$(DB_USER)", "DB_USER": "me", "DB_HOST": "a=$(DB_USER) $(TOKEN) $ $(HOME) $"}, values)
	require.Len(t, notes, 1)
	assert.Contains(t, notes[0], `"DB_tls.crt"`)
	assert.NotContains(t, notes[0], "hunter2")
}
