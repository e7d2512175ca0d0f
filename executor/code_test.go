package executor

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func (w *world) localStep(name, text string) Step {
	step := w.step(name, text)
	step.Source.LocalFiles, step.JobLog = true, io.Discard
	return step
}

func TestLocalCodeIsUploadedOnceAndRequirementsAreRead(t *testing.T) {
	w := newWorld(t)
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "requirements.txt"), []byte("\uFEFF# pinned\r\ntorch==2.5\r\n\r\n"), 0o600))
	text := "{python: print(1), runtimeEnv: {working_dir: " + folder + ", pip: " + folder + "/requirements.txt, py_modules: ['s3://bucket/lib.zip']}}"
	for _, name := range []string{"a", "b"} {
		w.bind(w.localStep(name, text))
	}
	uploads := w.ray.Uploads()
	require.Len(t, uploads, 2)
	var environment RuntimeEnv
	require.NoError(t, json.Unmarshal(w.ray.Accepted()[1].RuntimeEnv, &environment))
	assert.Equal(t, "gcs://"+uploads[0], environment.WorkingDir)
	assert.Equal(t, []string{"s3://bucket/lib.zip", "gcs://" + uploads[1]}, environment.PyModules)
	assert.JSONEq(t, `["torch==2.5"]`, string(environment.Pip))
}

func TestMissingLocalFilesStartNoCluster(t *testing.T) {
	w := newWorld(t)
	status := w.expect(w.localStep("a", anyJob+"runtimeEnv: {working_dir: no-such-folder, pip: no-such.txt}"), Failed, "runtimeEnv.working_dir: stat no-such-folder")
	assert.Contains(t, status.Message, "runtimeEnv.pip: open no-such.txt")
	assert.Empty(t, w.clusters())
}
