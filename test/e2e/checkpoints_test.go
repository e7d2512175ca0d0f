//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/testenv/figures"
)

// loseClusterAt destroys the head once the run's job has printed a line.
func (s *scenario) loseClusterAt(run client.Object, line string) {
	first := s.awaitRunning(run)
	s.shellOn(headOf(first.Cluster), fmt.Sprintf(
		"timeout 600 sh -c 'until grep -qx %q /tmp/ray/session_latest/logs/job-driver-%s.log; do sleep 0.2; done'", line, first.Job))
	require.True(s, s.destroy(headOf(first.Cluster)))
}

func (s *scenario) lastRecord(run client.Object) record {
	return slices.MaxFunc(s.records(run), func(a, b record) int { return a.Created.Compare(b.Created) })
}

func TestCheckpointExamplesGoOnAfterTheirClusterIsLost(t *testing.T) {
	t.Parallel()
	for engine, path := range map[string]string{"argo": "argo/checkpoints.yaml", "tekton": "tekton/checkpoints.yaml"} {
		t.Run(engine, func(t *testing.T) {
			s := parallel(t)
			s.needLab()
			example := s.example(path)
			var run client.Object
			if engine == "argo" {
				run = s.submit("", strings.Replace(example, "files:", headOnly+"\n          files:", 1))
			} else {
				run = s.taskRun("", strings.Replace(example, "files:", headOnly+"\n        files:", 1))
			}
			kept := func() []string {
				if engine == "argo" {
					return s.storedKeys(run)
				}
				folders, _ := filepath.Glob("/run/workspaces/.rayshare-checkpoints-*")
				return folders
			}
			s.loseClusterAt(run, "epoch 6")
			assert.NotEmpty(t, kept())
			s.awaitSuccess(run)
			log := s.lastRecord(run).Log
			assert.Regexp(t, "attempt 1 starts after epoch [45]\n", log)
			assert.Contains(t, log, "the slope is 2.915257", "as ten epochs in a row give it")
			assert.Empty(t, kept())
		})
	}
}

func TestArgoRetryResumesAndAResubmittedWorkflowStartsEmpty(t *testing.T) {
	s := parallel(t)
	s.needLab()
	wf := s.submit(commonPool, `
spec:
  templates:
  - name: main
    steps: [[{name: item, template: job, withItems: [a, b], arguments: {parameters: [{name: x, value: "{{item}}"}]}}]]
  - name: job
    inputs: {parameters: [{name: x}]}
    plugin:
      rayshare:
        files: {checkpoints: ckpt}
        entrypoint: cd "$RAYSHARE_CHECKPOINTS"; found=$(ls); touch {{inputs.parameters.x}}; echo "found <$found>"; test -n "$found"
`)
	s.awaitEnd(wf, wfv1.WorkflowFailed)
	again := &wfv1.Workflow{}
	require.NoError(t, api.Get(t.Context(), s.key(strings.TrimSpace(s.run("argo", "resubmit", "--output=name", wf.Name))), again))
	s.runs = append(s.runs, again)
	s.run("argo", "retry", wf.Name)
	s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	var logs string
	for _, r := range s.records(wf) {
		logs += r.Log
	}
	assert.Contains(t, logs, "found <a>")
	assert.Contains(t, logs, "found <b>")
	assert.Empty(t, s.storedKeys(wf))
	for _, node := range s.awaitEnd(again, wfv1.WorkflowFailed) {
		assert.Contains(t, node.Message, "found <>")
	}
}

func TestWhatAJobWritesInItsGracePeriodIsSaved(t *testing.T) {
	s := parallel(t)
	folder := t.TempDir()
	for _, code := range []int{1, 0} {
		command := s.terminal(commonPool, `
files: {checkpoints: ckpt}
jobTimeout: 10s
stopGracePeriod: 20s
entrypoint: test -f ckpt/last && exit; trap 'sleep 2; touch ckpt/last; exit 1' TERM; sleep 600 & wait`)
		command.Dir = folder
		s.finish(command, code)
	}
	left, err := os.ReadDir(folder)
	require.NoError(t, err)
	assert.Empty(t, left)
}

func TestSoakCheckpointsByReferenceHaveOneURIForAllAttempts(t *testing.T) {
	s := parallel(t)
	s.needLab()
	wf := s.submit(commonPool, oneStep("files: {byReference: [checkpoints]}",
		`entrypoint: echo $RAYSHARE_CHECKPOINTS $RAYSHARE_STEP; test $RAYSHARE_ATTEMPT = 1`)+indent(4, "retryStrategy: {limit: 1}"))
	s.awaitSuccess(wf)
	records := s.records(wf)
	require.Len(t, records, 2)
	said := regexp.MustCompile(`(?m)^s3://\S+ \w+$`).FindString(records[0].Log)
	assert.NotEmpty(t, said)
	assert.Contains(t, records[1].Log, said)
}

func TestSoakRayTrainGoesOnAfterItsClusterIsLost(t *testing.T) {
	s := parallel(t)
	s.needLab()
	wf := s.submit("", oneStep("files: {checkpoints: ckpt, checkpointInterval: 1s}",
		"cluster: {"+libraries+"workers: [{name: cpu, replicas: 2, rayStartParams: {num-cpus: '1'}}]}", python(`
import pathlib, tempfile, ray.train
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

def fit():
    rank, done, slope = ray.train.get_context().get_world_rank(), 0, 0.0
    if earlier := ray.train.get_checkpoint():
        done, slope = json.loads(pathlib.Path(earlier.path, f"rank-{rank}").read_text())
    for epoch in range(done + 1, 11):
        time.sleep(5)
        slope += 0.3 * (3 - slope)
        with tempfile.TemporaryDirectory() as folder:
            pathlib.Path(folder, f"rank-{rank}").write_text(json.dumps([epoch, slope]))
            ray.train.report({"slope": slope, "after": done}, checkpoint=ray.train.Checkpoint.from_directory(folder))

def announce():
    while len(list(pathlib.Path("ckpt/line").glob("checkpoint_2*"))) < 5:
        time.sleep(0.2)
    print("epoch 6", flush=True)

__import__("threading").Thread(target=announce, daemon=True).start()
metrics = DataParallelTrainer(fit, scaling_config=ray.train.ScalingConfig(num_workers=2),
    run_config=ray.train.RunConfig(name="line", storage_path=os.environ["RAYSHARE_CHECKPOINTS"])).fit().metrics
print(f"after epoch {metrics['after']}, the slope is {metrics['slope']:.6f}")`))+indent(4, "retryStrategy: {retryPolicy: OnError, limit: 1}"))
	s.loseClusterAt(wf, "epoch 6")
	s.awaitSuccess(wf)
	assert.Regexp(t, `after epoch [45], the slope is 2\.915257`, s.lastRecord(wf).Log)
}

func BenchmarkCheckpoints(b *testing.B) {
	s := benchScenario(b)
	s.warm("")
	// The work is counted and not timed, so that what the saving takes from it shows.
	job := python(`import hashlib
os.makedirs("ckpt", exist_ok=True)
model = os.urandom(200 << 20)
for epoch in range(4):
    for _ in range(ROUNDS):
        hashlib.sha256(model).digest()
    with open("ckpt/model.bin", "wb") as file:
        file.write(model)`)
	outputs, _, _ := s.runOnPool(python("import hashlib", "model = os.urandom(200 << 20)",
		"began = time.monotonic()", "for _ in range(10): hashlib.sha256(model).digest()",
		`json.dump({"n": round(200 / (time.monotonic() - began))}, open(os.environ["RAYSHARE_OUTPUTS"], "w"))`))
	job = strings.Replace(job, "ROUNDS", strings.Trim(outputs, `{"n: }`+"\n"), 1)
	var ours, against []float64
	timed := func(into *[]float64, more string) func() {
		return func() {
			took, _ := s.timeRun(func() client.Object { return s.submit(s.pool, oneStep(job, more)) })
			*into = append(*into, took.Seconds())
			time.Sleep(settling)
		}
	}
	figures.Rounds(3, timed(&ours, "files: {checkpoints: ckpt}"), timed(&against, ""))
	figures.Report(b, figures.Ratio("A job that writes 200 MiB every 20 s, with files.checkpoints against without", "s", ours, against, 1.05))
}
