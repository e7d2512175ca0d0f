package executor

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/spec"
)

func (w *world) localStep(name, text string) engine.Step {
	step := w.step(name, text)
	step.Source.LocalFiles, step.Foreground = true, &engine.Foreground{Log: io.Discard}
	return step
}

func TestLocalCodeIsUploadedOnceAndRequirementsAreRead(t *testing.T) {
	w := newWorld(t)
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "requirements.txt"), []byte("\uFEFF# pinned\r\ntorch==2.5\r\n\r\n"), 0o600))
	text := "{python: print(1), runtimeEnv: {working_dir: " + folder + ", pip: " + folder +
		"/requirements.txt, py_modules: ['s3://bucket/lib.zip']}}"
	for _, name := range []string{"a", "b"} {
		w.bind(w.localStep(name, text))
	}
	assert.Empty(t, w.ray.Uploads(), "Ray gets none of it")
	packs, err := os.ReadDir(filepath.Join(w.ray.Head.Folder, "packs"))
	require.NoError(t, err)
	assert.Len(t, packs, 2)
	var environment spec.RuntimeEnv
	require.NoError(t, json.Unmarshal(w.ray.Accepted()[1].RuntimeEnv, &environment))
	assert.Empty(t, environment.WorkingDir)
	assert.Equal(t, []string{"s3://bucket/lib.zip"}, environment.PyModules)
	outfit := w.enter(w.ray.Accepted()[1])
	assert.FileExists(t, filepath.Join(outfit.Folder, "requirements.txt"))
	modules := filepath.Join(filepath.Dir(outfit.Folder), "modules")
	assert.FileExists(t, filepath.Join(modules, "rayshare_step.py"))
	assert.Equal(t, modules+":"+outfit.Folder, string(outfit.Variables["PYTHONPATH"]))
	assert.JSONEq(t, `["torch==2.5"]`, string(environment.Pip))
}

func TestMissingLocalFilesStartNoCluster(t *testing.T) {
	w := newWorld(t)
	status := w.expect(w.localStep("a", anyJob+"runtimeEnv: {working_dir: no-such-folder, pip: no-such.txt}"), engine.Failed,
		"runtimeEnv.working_dir: stat no-such-folder")
	assert.Contains(t, status.Message, "runtimeEnv.pip: open no-such.txt")
	assert.Empty(t, w.clusters())
}
