package workflows

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"io"
	"testing"

	"github.com/andybalholm/brotli"
	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func TestEditKeepsTheFieldsOfALaterArgoInNodesOfAnyCompression(t *testing.T) {
	const theirs = `{"name": "a", "plugin": {"name": "own", "key": "k"}}`
	const node = `{"failedPodRestarts": 2, "outputs": {"artifacts": [` + theirs + `]}`
	for name, compressor := range map[string]func(io.Writer) io.WriteCloser{
		"gzip":   func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
		"brotli": func(w io.Writer) io.WriteCloser { return brotli.NewWriter(w) },
		"zstd": func(w io.Writer) io.WriteCloser {
			encoder, _ := zstd.NewWriter(w)
			return encoder
		},
	} {
		var packed bytes.Buffer
		w := compressor(&packed)
		_, err := io.WriteString(w, `{"n": `+node+`}}`)
		require.NoError(t, err)
		require.NoError(t, w.Close())
		var stored unstructured.Unstructured
		require.NoError(t, stored.UnmarshalJSON([]byte(`{"kind": "Workflow", "status": {"outputs": {"artifacts": [`+theirs+`]}, "compressedNodes": "`+
			base64.StdEncoding.EncodeToString(packed.Bytes())+`"}}`)))
		_, err = applyTo(&stored, func(wf *wfv1.Workflow) (bool, error) {
			n := wf.Status.Nodes["n"]
			n.Message, n.Outputs.Artifacts = "changed", append(n.Outputs.Artifacts, wfv1.Artifact{Name: "ours"})
			wf.Status.Nodes["n"] = n
			wf.Status.Outputs.Artifacts = append(wf.Status.Outputs.Artifacts, wfv1.Artifact{Name: "ours"})
			return true, nil
		})
		require.NoError(t, err, name)
		status, err := json.Marshal(stored.Object["status"])
		require.NoError(t, err)
		const both = `"outputs": {"artifacts": [` + theirs + `, {"name": "ours"}]}`
		assert.JSONEq(t, `{`+both+`, "nodes": {"n": {"failedPodRestarts": 2, "message": "changed", `+both+`}}}`, string(status), name)
	}
}
