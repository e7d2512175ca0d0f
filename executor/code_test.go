package executor

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"testing"
	"unicode/utf8"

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
		w.handOver(w.localStep(name, text))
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

func TestOutputsFile(t *testing.T) {
	object, err := parseOutputs([]byte("\uFEFF{\r\n \"big\": 12345678901234567890, \"lr\": 1e-05\r\n}\n"))
	require.NoError(t, err)
	assert.Equal(t, []byte(`{"big":12345678901234567890,"lr":1e-05}`), []byte(object), "numbers keep their spelling")
	for text, problem := range map[string]string{"": "is not JSON", `{"loss": NaN}`: "no NaN", "{}{}": "is not JSON", "null": "not a JSON object", "{\"a\": \"\xff\"}": "UTF-8"} {
		_, err := parseOutputs([]byte(text))
		require.ErrorContains(t, err, problem, text)
	}
}

func FuzzParseOutputs(f *testing.F) {
	for _, seed := range []string{`{"a": "b\n", "c": [1, null], "d": null}`, "[]", "\uFEFF{}", `{"a": NaN}`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		object, err := parseOutputs(text)
		if err != nil {
			require.ErrorAs(t, err, new(*badOutputsError))
			return
		}
		// What is accepted is an object that a ConfigMap can hold, and all of whose keys can be read.
		var values map[string]json.RawMessage
		require.NoError(t, json.Unmarshal(object, &values))
		require.True(t, utf8.Valid(object))
		outputs := Outputs{Object: object}
		require.Len(t, outputs.Names(), len(values))
		for name := range values {
			_, found := outputs.Lookup(name)
			require.True(t, found, name)
		}
	})
}
