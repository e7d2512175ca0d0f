package job

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/lib/jobdir"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/rayjobs/raytest"
	"github.com/rayshare/rayshare/internal/lib/submitter"
)

// A job can write the packed files itself, so they are not trusted.
func TestNothingThatAJobSendsLeavesTheWorkingDirectory(t *testing.T) {
	outside := t.TempDir()
	link := func(name, target string) tar.Header {
		return tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target}
	}
	for problem, headers := range map[string][]tar.Header{
		"":                            {{Name: "0/weights"}, link("0/latest", "weights")},
		"path escapes":                {{Name: "0/weights"}, {Name: "../../escaped"}},
		"neither a file nor a folder": {link("0", outside)},
		`model was not brought back: the link "up"`: {{Name: "0/weights"}, link("0/up", "../..")},
	} {
		here := filepath.Join(outside, "here")
		require.NoError(t, os.RemoveAll(here))
		require.NoError(t, os.Mkdir(here, 0o750))
		t.Chdir(here)
		var part bytes.Buffer
		entries, ray := tar.NewWriter(&part), raytest.Start(t)
		for _, header := range headers {
			require.NoError(t, entries.WriteHeader(&header))
		}
		require.NoError(t, entries.Close())
		ray.WriteFile("a-files/0", part.String())
		ray.WriteFile("a-files.json", fmt.Sprintf(`{"parts": ["%x"], "missing": [1]}`, sha256.Sum256(part.Bytes())))

		report := fetchHere(t.Context(), jobdir.Folder{Ray: ray.Client(), JobID: "a", Session: "session_0"},
			rayjobs.Job{DriverNode: raytest.Node, DriverAgent: "http://node:1"}, []string{"model", "absent"})
		left, err := filepath.Glob(filepath.Join(here, "*"))
		require.NoError(t, err)
		if problem == "" {
			assert.Equal(t, submitter.Report{Outputs: []submitter.Outcome{submitter.Stored, submitter.Missing}}, report)
			assert.FileExists(t, "model/weights")
			assert.Len(t, left, 1)
		} else {
			assert.Contains(t, report.Problem, problem)
			assert.Empty(t, left, problem)
		}
		assert.NoFileExists(t, filepath.Join(outside, "escaped"))
	}
}
