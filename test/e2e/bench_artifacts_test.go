//go:build e2e

package e2e

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/klauspost/pgzip"
	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/testenv/figures"
	"github.com/rayshare/rayshare/sharing"
)

func (s *scenario) removeStored(run client.Object) {
	for _, key := range s.storedKeys(run) {
		assert.NoError(s, s.store().RemoveObject(s.Context(), storeBucket, key, minio.RemoveObjectOptions{}))
	}
}

// mixed is an endless stream in which blocks of random bytes and of text take turns.
type mixed struct {
	random *rand.ChaCha8
	block  int
	fresh  []byte
}

var words = strings.Fields("step loss epoch train batch the of model weight layer rate worker shard token input output error mean")

func newMixed(block int) *mixed {
	var seed [32]byte
	copy(seed[:], time.Now().String())
	return &mixed{random: rand.NewChaCha8(seed), block: block}
}

func (m *mixed) Read(p []byte) (int, error) {
	if len(m.fresh) == 0 {
		m.fresh = make([]byte, m.block, 2*m.block+32)
		_, _ = m.random.Read(m.fresh)
		for len(m.fresh) < 2*m.block {
			n := m.random.Uint64()
			m.fresh = append(strconv.AppendUint(append(m.fresh, words[n%uint64(len(words))]...), n>>54, 10), " ,\n "[n>>32&3])
		}
		m.fresh = m.fresh[:2*m.block]
	}
	n := copy(p, m.fresh)
	m.fresh = m.fresh[n:]
	return n, nil
}

func mixedBytes(size int64) io.Reader { return io.LimitReader(newMixed(1<<20), size) }

// workload is a step that copies its input to its output, or with several items only reads it.
type workload struct {
	name        string
	files, size int64
	archive     string
	items       int
	rounds      int
	target      float64
}

// putInput stores new bytes, so that no cluster has them from an earlier round.
func (s *scenario) putInput(w workload) {
	if w.archive != "" {
		s.put("in", mixedBytes(w.size), w.size)
		return
	}
	file, err := os.CreateTemp(s.TempDir(), "")
	require.NoError(s, err)
	compressed, contents := pgzip.NewWriter(file), newMixed(int(min(w.size/2, 1<<20)))
	archive := tar.NewWriter(compressed)
	for i := range w.files {
		require.NoError(s, archive.WriteHeader(&tar.Header{Name: fmt.Sprintf("in/%03d/%05d", i%100, i), Size: w.size, Mode: 0o644}))
		_, err := io.CopyN(archive, contents, w.size)
		require.NoError(s, err)
	}
	require.NoError(s, errors.Join(archive.Close(), compressed.Close()))
	size, err := file.Seek(0, io.SeekCurrent)
	require.NoError(s, err)
	s.put("in", io.NewSectionReader(file, 0, size), size)
	require.NoError(s, errors.Join(file.Close(), os.Remove(file.Name())))
}

// workflow has the workload as one template, whose paths are in a folder.
func (w workload) workflow(folder, template string) string {
	lines := []string{template, "inputs: {artifacts: [{name: in, path: " + folder +
		"in, mode: 0755, recurseMode: true, s3: {key: $POOL/in}" + w.archive + "}]}"}
	if w.items == 1 {
		lines = append(lines, "outputs: {artifacts: [{name: out, path: "+folder+"out"+w.archive+"}]}")
	}
	return fmt.Sprintf("spec:\n  templates:\n  - {name: main, steps: [[{name: item, template: item, withSequence: {count: "+
		"%d}}]]}\n  - name: item\n", w.items) + indent(4, lines...)
}

func (w workload) measure(b *testing.B) {
	s := benchScenario(b)
	cluster := s.warm("idleTimeout: 1h")
	ray, work := s.nearRay(cluster), "cp -r in out"
	if w.items > 1 {
		work = "find in -type f | xargs cat >/dev/null"
	}
	var container, direct, step, moverPeaks []float64
	timeWorkflow := func(into *[]float64, manifest string, peaks *[]float64) func() {
		return func() {
			s.putInput(w)
			syscall.Sync()
			time.Sleep(3 * settling)
			var wf *wfv1.Workflow
			peak := watchPeak("/rayshare-mover\x00")
			took, _ := s.timeRun(func() client.Object {
				wf = s.submit(s.pool, manifest)
				return wf
			})
			*into, *peaks = append(*into, took.Seconds()), append(*peaks, peak())
			if w.items == 1 {
				keys := s.storedKeys(wf)
				require.Len(b, keys, 1)
				stored, err := s.store().StatObject(s.Context(), storeBucket, keys[0], minio.StatObjectOptions{})
				require.NoError(b, err)
				require.Greater(b, stored.Size, w.files*w.size/2)
				b.Logf("%.1f s, and %d MiB stored", took.Seconds(), stored.Size>>20)
			}
			s.removeStored(wf)
			require.NoError(b, api.Delete(s.Context(), wf))
			s.awaitGone(wf)
		}
	}
	figures.Rounds(w.rounds,
		timeWorkflow(&container, w.workflow("/tmp/",
			fmt.Sprintf(`container: {image: "lab.local/busybox:1", workingDir: /tmp, command: [sh, -c, %q]}`, work)), new([]float64)),
		timeWorkflow(&step, w.workflow("",
			fmt.Sprintf("plugin: {rayshare: {entrypoint: %q, sharing: {idleTimeout: 1h}}}", work+" && "+benchJob)), &moverPeaks),
		func() {
			time.Sleep(3 * settling)
			var jobs errgroup.Group
			began := time.Now()
			for range w.items {
				jobs.Go(func() error { return s.runDirectly(ray, nil) })
			}
			require.NoError(b, jobs.Wait())
			direct = append(direct, time.Since(began).Seconds())
		},
	)
	both := slices.Clone(container)
	for i := range both {
		both[i] += direct[i]
	}
	figure := figures.Ratio(w.name+" / a container step, and the bare job", "s", step, both, w.target)
	figure.Note = fmt.Sprintf("the container step takes %.1f s", figures.Of(container).Median)
	agentPeak, err := figures.ResidentMiB(s.nodeAgentOf(headOf(cluster))[0], figures.Peak)
	require.NoError(b, err)
	figures.Report(b, figure, figures.Memory("Memory of the mover at its peak: "+w.name, moverPeaks, 150),
		figures.Memory("Memory of the head's node agent at its peak: "+w.name, []float64{agentPeak}, 100))
}

// watchPeak follows the processes with a text in their command line. Its result returns the most memory that one has had.
func watchPeak(text string) func() float64 {
	stop, result := make(chan struct{}), make(chan float64)
	go func() {
		var peak float64
		var pids []int
		for i := 0; ; i++ {
			// Finding them costs much more than asking them.
			if i%10 == 0 {
				pids = processesWith("cmdline", text)
			}
			for _, pid := range pids {
				mebibytes, _ := figures.ResidentMiB(pid, figures.Peak)
				peak = max(peak, mebibytes)
			}
			select {
			case <-stop:
				result <- peak
				return
			case <-time.After(100 * time.Millisecond):
			}
		}
	}()
	return func() float64 {
		close(stop)
		return <-result
	}
}

func BenchmarkArtifacts(b *testing.B) {
	workload{name: "1 MiB in and out", files: 1, size: 1 << 20, items: 1, rounds: 3}.measure(b)
}

func BenchmarkLargeArtifacts(b *testing.B) {
	workload{name: "2 GiB in and out", files: 1, size: 2 << 30, items: 1, rounds: 3, target: 0.5}.measure(b)
}

func BenchmarkLargePlainArtifacts(b *testing.B) {
	workload{name: "2 GiB in and out, with archive: none", files: 1, size: 2 << 30, archive: ", archive: {none: {}}", items: 1, rounds: 3,
		target: 1.1}.measure(b)
}

func BenchmarkSharedInput(b *testing.B) {
	workload{name: "A fan-out of eight with one input of 500 MiB", files: 1, size: 500 << 20, items: 8, rounds: 3, target: 0.4}.measure(b)
}

func BenchmarkSmallFiles(b *testing.B) {
	workload{name: "20,000 files of 4 KiB in and out", files: 20_000, size: 4 << 10, items: 1, rounds: 3, target: 1}.measure(b)
}

// BenchmarkNodeAgent has 2 GiB go to a worker and come back from there, between two idle spells.
func BenchmarkNodeAgent(b *testing.B) {
	s := benchScenario(b)
	cluster := s.warm("idleTimeout: 1h")
	s.put("in", mixedBytes(2<<30), 2<<30)
	each := func(measure func(pid int) float64) (values []float64) {
		for _, node := range []func(sharing.ClusterRef) victim{headOf, workerOf} {
			values = append(values, measure(s.nodeAgentOf(node(cluster))[0]))
		}
		return values
	}
	resident := func(measure string) []float64 {
		return each(func(pid int) float64 {
			mebibytes, err := figures.ResidentMiB(pid, measure)
			require.NoError(b, err)
			return mebibytes
		})
	}
	wf := s.submit(s.pool, oneStep(onNodes(`ray.get(on(0, shutil.copy, "in", "out"))`), "sharing: {idleTimeout: 1h}")+
		indent(4, plainOut, "inputs: {artifacts: [{name: in, path: in, s3: {key: $POOL/in}}]}"))
	r := s.succeeds(wf)
	s.removeStored(wf)
	s.awaitNoFolder(r.Cluster, r.Job)
	const idle = 15 * time.Second
	percent := each(func(pid int) float64 {
		before := cpuTime(b, pid)
		time.Sleep(idle)
		return 100 * (cpuTime(b, pid) - before).Seconds() / idle.Seconds()
	})
	figures.Report(b,
		figures.Memory("Memory of a node agent at its peak, while 2 GiB go to a worker and back", resident(figures.Peak), 100),
		figures.Memory("Memory of a node agent, idle after that", resident(figures.Now), 30),
		figures.Figure{Name: "CPU of an idle node agent", Unit: "%", Ours: figures.Of(percent), Target: 1},
	)
}

// cpuTime sums the nanoseconds that the scheduler has given a process's threads.
func cpuTime(tb testing.TB, pid int) (total time.Duration) {
	threads, err := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	require.NoError(tb, err)
	require.NotEmpty(tb, threads)
	for _, thread := range threads {
		text, err := os.ReadFile(thread)
		require.NoError(tb, err)
		nanoseconds, err := strconv.ParseInt(strings.Fields(string(text))[0], 10, 64)
		require.NoError(tb, err)
		total += time.Duration(nanoseconds)
	}
	return total
}
