//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/testenv/figures"
)

// timedPart adds the seconds that a program takes after its set-up.
func (s *scenario) timedPart(into *[]float64, setUp, timed string, more ...string) func() {
	return func() {
		command := s.terminal(s.pool, python(setUp, "began = time.monotonic()", timed,
			`json.dump({"seconds": time.monotonic() - began}, open(os.environ["RAYSHARE_OUTPUTS"], "w"))`,
			`subprocess.run("rm -rf out; mkdir out", shell=True)`)+strings.Join(more, "\n"))
		command.Dir, command.Args = s.TempDir(), append(command.Args, "--outputs", "values")
		s.finish(command, 0)
		var values struct{ Seconds float64 }
		require.NoError(s, json.Unmarshal([]byte(textsIn(s, command.Dir)["values"]), &values))
		*into = append(*into, values.Seconds)
	}
}

const withOutput = "files: {outputs: [out]}"

func BenchmarkParquet(b *testing.B) {
	s := benchScenario(b)
	s.releasePool()
	const cluster = "cluster: {" + libraries +
		"workers: [{name: cpu, replicas: 2, rayStartParams: {num-cpus: '1', object-store-memory: '1000000000'}}]}"
	// Dataset.sum would start an actor, beside which Ray Data stalls on two CPUs.
	const timed = `noise = lambda batch: {"noise": numpy.random.default_rng().integers(1 << 62, size=1 << 22)}
ray.data.range(32, override_num_blocks=32).map_batches(noise).write_parquet(path, filesystem=store)
counts = ray.data.read_parquet(path, filesystem=store).map_batches(lambda batch: {"rows": [len(batch["noise"])]}, batch_size=None)
assert sum(count["rows"] for count in counts.take_all()) == 1 << 27`
	const imports = "import numpy, pyarrow.fs, ray.data\nray.data.range(2).map(lambda row: row).materialize()\n"
	var ours, against []float64
	throughStore := s.timedPart(&against,
		imports+fmt.Sprintf(`path, store = "%s/%s", pyarrow.fs.S3FileSystem(endpoint_override="http://%s", access_key=%q, secret_key=%q)`,
			storeBucket, s.pool, storeAddress, storeUser, storePassword), timed, cluster)
	figures.Rounds(3, s.timedPart(&ours, imports+`path, store = "out", None`, timed, cluster, withOutput), func() {
		throughStore()
		for object := range s.store().ListObjects(b.Context(), storeBucket, minio.ListObjectsOptions{Prefix: s.pool + "/", Recursive: true}) {
			if !strings.HasSuffix(object.Key, "/") {
				assert.NoError(b, s.store().RemoveObject(b.Context(), storeBucket, object.Key, minio.RemoveObjectOptions{}))
			}
		}
	})
	figures.Report(b, figures.Ratio("1 GiB of Parquet written and read back on three nodes, against the same through S3", "s", ours,
		against, 0.5))
}

func BenchmarkEmptyTasks(b *testing.B) {
	s := benchScenario(b)
	s.releasePool()
	const setUp, timed = "task = ray.remote(lambda: None)\nray.get([task.remote() for _ in range(500)])",
		"ray.get([task.remote() for _ in range(10_000)])"
	var ours, against []float64
	figures.Rounds(5, s.timedPart(&ours, setUp, timed, withOutput), s.timedPart(&against, setUp, timed))
	figures.Report(b, figures.Ratio("10,000 empty tasks in a job with an output, against one without", "s", ours, against, 1.1))
}

func BenchmarkNeeds(b *testing.B) {
	s := benchScenario(b)
	s.releasePool()
	const cluster = "cluster: {" + libraries + "workers: [{name: cpu, rayStartParams: {num-cpus: '3'}}]}"
	job := python("import ray.data", "ray.data.range(1).map(lambda row: time.sleep(20) or row).materialize()")
	var ours, against []float64
	twelve := func(into *[]float64, policy string) func() {
		return func() {
			s.runOnPool("entrypoint: 'true'", cluster, policy)
			began := time.Now()
			var all sync.WaitGroup
			for range 12 {
				all.Go(func() {
					said, err := s.terminal(s.pool, job+cluster+"\n"+policy).CombinedOutput()
					assert.NoError(b, err, "%s", said)
				})
			}
			all.Wait()
			*into = append(*into, time.Since(began).Seconds())
		}
	}
	figures.Rounds(3, twelve(&ours, "sharing: {needs: {cpu: 1}}"), twelve(&against, "sharing: {maxJobs: 1}"))
	figures.Report(b, figures.Ratio("Twelve Ray Data jobs that mostly wait, with needs on a cluster that fits three, against maxJobs: 1",
		"s", ours, against, 0.5))
}
