//go:build e2e

package e2e

import (
	"archive/tar"
	"compress/gzip"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/testenv/figures"
)

func (s *scenario) removeStored(run client.Object) {
	for _, key := range s.storedKeys(run) {
		assert.NoError(s, s.store().RemoveObject(s.Context(), storeBucket, key, minio.RemoveObjectOptions{}))
	}
}

func BenchmarkArtifacts(b *testing.B) {
	const size = 50 << 20
	s := benchScenario(b)
	ray := s.nearRay(s.warm(""))
	var container, direct, step []float64
	timeWorkflow := func(into *[]float64, folder, template string) func() {
		return func() {
			// New bytes each time, or the cluster would have them from the last round.
			_, err := s.store().PutObject(s.Context(), storeBucket, s.pool, io.LimitReader(rand.Reader, size), size, minio.PutObjectOptions{})
			require.NoError(b, err)
			time.Sleep(3 * settling)
			var wf *wfv1.Workflow
			took, _ := s.timeRun(func() client.Object {
				wf = s.submit(s.pool, "spec:\n  templates:\n  - name: main\n"+indent(4, template,
					"inputs: {artifacts: [{name: in, path: "+folder+"in, mode: 0644, s3: {key: $POOL}}]}", "outputs: {artifacts: [{name: out, path: "+folder+"out}]}"))
				return wf
			})
			*into = append(*into, took.Seconds())
			require.Len(b, s.storedKeys(wf), 1)
			s.removeStored(wf)
		}
	}
	figures.Rounds(5,
		timeWorkflow(&container, "/tmp/", `container: {image: "lab.local/busybox:1", command: [cp, /tmp/in, /tmp/out]}`),
		timeWorkflow(&step, "", fmt.Sprintf("plugin: {rayshare: {entrypoint: %q}}", "cp in out && "+benchJob)),
		func() {
			time.Sleep(3 * settling)
			began := time.Now()
			require.NoError(b, s.runDirectly(ray, nil))
			direct = append(direct, time.Since(began).Seconds())
		},
	)
	both := slices.Clone(container)
	for i := range both {
		both[i] += direct[i]
	}
	figure := figures.Ratio("A step with 50 MiB in and out / a container step with them, and the bare job", "s", step, both, 1.5)
	figure.Note = fmt.Sprintf("the container step takes %.1f s", figures.Of(container).Median)
	figures.Report(b, figure)
}

// writeOutput makes files of random bytes, and outputs one hash of their names and contents.
const writeOutput = `python: |
  import hashlib, json, os
  os.mkdir("out")
  whole = hashlib.sha256()
  for number in range(%d):
      name = "out/%%05d" %% number
      whole.update(name.encode())
      with open(name, "wb") as file:
          for _ in range(%d):
              block = os.urandom(4096)
              whole.update(block)
              file.write(block)
  json.dump({"hash": whole.hexdigest()}, open(os.environ["RAYSHARE_OUTPUTS"], "w"))`

func BenchmarkLargeArtifacts(b *testing.B) {
	s := benchScenario(b)
	s.warm("idleTimeout: 30m")
	var all []figures.Figure
	for _, c := range []struct {
		name          string
		files, blocks int
	}{{"one file of 2 GiB", 1, 2 << 30 / 4096}, {"10,000 files", 10_000, 1}} {
		var peaks, seconds []float64
		figures.Rounds(3, func() {
			wf := s.submit(s.pool, oneStep(fmt.Sprintf(writeOutput, c.files, c.blocks))+indent(4, "outputs: {artifacts: [{name: out, path: out}]}"))
			peaks = append(peaks, s.peakOfMover(wf))
			node, r := s.awaitEnd(wf, wfv1.WorkflowSucceeded)[0], s.records(wf)[0]
			seconds = append(seconds, r.Verdict.At.Sub(r.Ended).Seconds())
			require.JSONEq(b, fmt.Sprintf(`{"hash": "%x"}`, s.hashOfArchive(s.openStored(node, "out"))), r.Outputs)
			s.removeStored(wf)
		})
		figure := figures.Memory("Memory of the mover at its peak, with an output of "+c.name, peaks, 150)
		figure.Note = fmt.Sprintf("intact, and stored in %.1f s", figures.Of(seconds).Median)
		all = append(all, figure)
	}
	figures.Report(b, all...)
}

// peakOfMover reads the high-water mark until the process has gone.
func (s *scenario) peakOfMover(wf *wfv1.Workflow) (peak float64) {
	var pids []int
	s.eventually("the mover runs", func(c *assert.CollectT) {
		pids = s.processes(submitterOf(wf))
		assert.NotEmpty(c, pids)
	})
	require.Eventually(s, func() bool {
		mebibytes, err := figures.ResidentMiB(pids[0], figures.Peak)
		peak = max(peak, mebibytes)
		return err != nil
	}, patience, 10*time.Millisecond)
	require.NotZero(s, peak)
	return peak
}

func (s *scenario) hashOfArchive(stored io.Reader) []byte {
	unzipped, err := gzip.NewReader(stored)
	require.NoError(s, err)
	for hash, archive := sha256.New(), tar.NewReader(unzipped); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return hash.Sum(nil)
		}
		require.NoError(s, err)
		if header.Typeflag == tar.TypeReg {
			_, err = io.Copy(hash, io.MultiReader(strings.NewReader(header.Name), archive))
			require.NoError(s, err)
		}
	}
}
