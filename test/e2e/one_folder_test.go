//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/kube"
)

// These tests run the same programs on a head alone and on a head with two workers. Each program notes what it has seen.

const (
	oneNode    = `workers: [], head: {rayStartParams: {num-cpus: "4"}, resources: {limits: {memory: 8Gi}}}`
	threeNodes = "workers: [{name: cpu, replicas: 2}]"
	libraries  = "image: " + newestRay + "-libraries, "
)

const randomOperations = `import asyncio, hashlib, random
def state():
    return sorted((str(p), p.is_file() and p.read_text()) for p in pathlib.Path("out").rglob("*"))
def work(seed):
    seen, dice = hashlib.sha256(repr(state()).encode()).hexdigest()[:6], random.Random(seed)
    for _ in range(3):
        a, b = ("out/" + dice.choice(["a", "b", "d", "d/a", "d/e", "d/e/f", "g/h"]) for _ in range(2))
        try:
            dice.choice([lambda: write(a, str(seed)), lambda: write(a, str(seed)), lambda: open(a, "a").write("+"), lambda: os.rename(a, b),
                         lambda: os.remove(a), lambda: shutil.rmtree(a), lambda: os.makedirs(a)])()
        except OSError as error:
            seen += type(error).__name__
    return seen
def fail(seed):
    raise ValueError(work(seed))
def stream(seed):
    yield None
    write("out/after", work(seed))
class Actor:
    def work(self, seed):
        return work(seed)
class Async:
    async def work(self, seed):
        return work(seed)
def there(number):
    return dict(num_cpus=0.1, scheduling_strategy=NodeAffinitySchedulingStrategy(workers()[number % len(workers())]["NodeID"], soft=False))
def caught(reference):
    try:
        ray.get(reference)
    except ValueError as error:
        return error.cause.args[0]
places = [there(0), there(1)]
actors = [ray.remote(kind).options(**place).remote() for kind, place in zip([Actor, Async], places)]
call = lambda function, seed: ray.remote(function).options(**places[seed % 2]).remote(seed)
os.mkdir("out")
seen = [random.Random(seed).choice([
    lambda: work(seed), lambda: ray.get(call(work, seed)), lambda: caught(call(fail, seed)), lambda: ray.get(actors[seed % 2].work.remote(seed)),
    lambda: ray.wait([call(work, seed)]) and "waited", lambda: len(list(call(stream, seed))),
    lambda: ray.get(ray.remote(lambda _: work(seed)).options(**places[0]).remote(call(work, seed + 1))),
])() for seed in range(150)]`

const dataProgram = `import ray.data
rows = lambda n: ray.data.range(n, override_num_blocks=4)
rows(4000).write_parquet("out/clean")
seen = [ray.data.read_parquet("out/clean").count()]
rows(40).write_parquet("out/clean", mode="overwrite")
rows(4).write_parquet("out/clean", mode="append")
rows(400).write_csv("out/csv/new")
seen += [ray.data.read_parquet("out/clean").sum("id"), ray.data.read_csv("out/csv/new").count(), len(os.listdir("out/clean"))]
write("out/summary", str(seen))
shutil.rmtree("out/clean"), shutil.rmtree("out/csv")`

const tuneProgram = `from ray import tune
def trial(config):
    with tempfile.TemporaryDirectory() as folder:
        write(folder + "/weights", str(config["n"]))
        tune.report({"score": config["n"]}, checkpoint=tune.Checkpoint.from_directory(folder))
tune.Tuner(trial, param_space={"n": tune.grid_search([1, 2, 3, 4])}, run_config=tune.RunConfig(name="tuned", storage_path=os.path.abspath("out"))).fit()
best = tune.Tuner.restore(os.path.abspath("out/tuned"), trial).get_results().get_best_result("score", "max")
seen = [pathlib.Path(best.checkpoint.path, "weights").read_text(), sorted(p.read_text() for p in pathlib.Path("out").rglob("weights"))]
write("out/summary", str(seen))
shutil.rmtree("out/tuned")`

// resultOf runs a program, and returns what it has seen and the files that come back.
func (s *scenario) resultOf(pool, program, cluster string) map[string]string {
	s.Helper()
	here := s.TempDir()
	command := s.terminal(pool, onNodes(program, `json.dump({"seen": seen}, open(os.environ["RAYSHARE_OUTPUTS"], "w"))`)+
		"files: {outputs: [out]}\ncluster: {"+cluster+"}")
	command.Dir, command.Args = here, append(command.Args, "--outputs", "values")
	s.finish(command, 0)
	return textsIn(s, here)
}

func textsIn(tb testing.TB, folder string) map[string]string {
	entries, err := files.Scan(folder)
	require.NoError(tb, err)
	texts := map[string]string{}
	for _, entry := range entries {
		text, _ := os.ReadFile(entry.Source)
		texts[entry.Name] = string(text)
	}
	return texts
}

func TestRandomFileOperationsEndAsOnOneNode(t *testing.T) {
	s := parallel(t)
	want := s.resultOf("", randomOperations, oneNode)
	require.Greater(t, len(want), 4)
	assert.Equal(t, want, s.resultOf(commonPool, randomOperations, ""))
}

// withSharedStorage gives the namespace's new clusters a claim, and has one volume ready for that.
func (s *scenario) withSharedStorage() (volume string) {
	volume, _ = s.volume()
	s.apply(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: $POOL},
  spec: {storageClassName: $POOL, capacity: {storage: 100Gi}, accessModes: [ReadWriteMany], hostPath: {path: ` + volume + `}}}`)
	s.configurer()("sharedStorage: {storageClassName: " + s.pool + "}\n")
	return volume
}

// configurer returns a function that adds lines to the namespace's configuration, until the test ends.
func (s *scenario) configurer() func(more string) {
	var original string
	configure := func(more string) {
		configMap := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: s.namespace, Name: "rayshare"}}
		require.NoError(s, kube.Edit(s.Context(), api, configMap, func() bool {
			original = cmp.Or(original, configMap.Data["config.yaml"])
			configMap.Data["config.yaml"] = original + more
			return true
		}))
	}
	s.Cleanup(func() { configure("") })
	return configure
}

func TestSoakRaysLibrariesGiveWhatTheyDoOnOneNode(t *testing.T) {
	s := alone(t)
	s.releasePool()
	results := func(nodes string) (all []map[string]string) {
		cluster := libraries + nodes
		for _, program := range []string{randomOperations, dataProgram, tuneProgram} {
			all = append(all, s.resultOf(s.pool, program, cluster))
		}
		// The second call restores what the first has brought back.
		here := t.TempDir()
		for _, slope := range []string{"2.25", "2.8125"} {
			command := s.terminal(s.pool, s.example("steps/train.yaml")+"cluster: {"+cluster+"}")
			command.Dir = here
			log, _ := s.finish(command, 0)
			assert.Contains(t, log, "the slope is "+slope+"\n")
		}
		slopes, _ := filepath.Glob(here + "/runs/line/checkpoint*/slope-*")
		assert.Len(t, slopes, 8)
		return all
	}
	release := func() {
		for _, cluster := range s.clusters() {
			s.run("rayshare", "release", cluster.Name)
			s.awaitGone(&cluster)
		}
	}
	want := results(oneNode)
	assert.Equal(t, "[4000, 786, 400, 8]", want[1]["out/summary"])
	assert.Equal(t, "['4', ['1', '2', '3', '4']]", want[2]["out/summary"])
	release()
	assert.Equal(t, want, results(threeNodes), "with the node agents' copying")
	release()

	volume := s.withSharedStorage()
	assert.Equal(t, want, results(threeNodes), "with a shared volume")
	s.eventually("the jobs' folders are gone", func(c *assert.CollectT) { assert.Len(c, textsIn(t, volume), 1) })
	assert.Contains(t, s.run("kubectl", "get", "persistentvolumeclaims"), "rayshare-shared-")
	release()
	s.eventually("the claim is gone", func(c *assert.CollectT) {
		assert.NotContains(c, s.run("kubectl", "get", "persistentvolumeclaims"), "rayshare-shared-")
	})
}

func TestSoakDataExampleThatRunsTwiceLeavesItsRowsOnce(t *testing.T) {
	s, here := parallel(t), t.TempDir()
	for range 2 {
		command := s.terminal(commonPool, s.example("steps/data.yaml")+withLibraries)
		command.Dir = here
		log, _ := s.finish(command, 0)
		assert.Contains(t, log, "clean has 4000 rows")
		assert.Len(t, textsIn(t, here+"/clean"), 5)
	}
}

func TestDriverWithAPythonPathOfItsOwnGetsIgnoredDataAndSaysWhatItLacks(t *testing.T) {
	s := parallel(t)
	command := s.terminal(commonPool,
		"{entrypoint: PYTHONPATH=. python job.py, runtimeEnv: {working_dir: .}, files: {inputs: [a.parquet], outputs: [out, model]}}")
	command.Dir = s.folderWith(map[string]string{".gitignore": "*.parquet", "a.parquet": "rows", "b.parquet": "rows", "job.py": `import os, ray
read = ray.remote(lambda name: open(name).read())
assert ray.get(read.remote("a.parquet")) == "rows"
for i in range(20):
    open("out", "w").write(str(i))
    assert ray.get(read.remote("out")) == str(i)
os.mkdir("models")`})
	_, said := s.finish(command, 1)
	assert.Contains(t, said, `did not write "model" of files.outputs in its folder, $RAYSHARE_JOB_DIR; the newest there are ["models"`)
	assert.Contains(t, said, `The job did not get ["b.parquet"], which .gitignore keeps out`)
}

func TestTasksOfAMatrixEachAddTheirFileAndARetryReplacesItsOwn(t *testing.T) {
	s := parallel(t)
	volume, _ := s.volume()
	fill := exec.CommandContext(t.Context(), "sh", "-ec", "mkdir scores; echo earlier >scores/0; chmod -R a+rwX .")
	fill.Dir = volume
	s.finish(fill, 0)
	run := s.pipelineRun(commonPool, `
spec:
  pipelineSpec:
    tasks:
    - name: score
      retries: 1
      matrix: {params: [{name: item, value: ["1", "2", "3"]}]}
      taskSpec:
        params: [{name: item}]
        volumes: [{name: own, hostPath: {path: `+volume+`}}]
        stepTemplate: {volumeMounts: [{name: own, mountPath: /source}]}
        steps:
        - ref: {name: rayshare}
          params:
          - {name: directory, value: /source}
          - {name: step, value: "files: {outputs: [scores]}"}
          - name: entrypoint
            value: |
              if [ $(params.item)$(context.task.retry-count) = 20 ]; then touch scores/2.half; exit 1; fi
              test $(params.item) != 2 || rm scores/2.half; echo $(params.item) >scores/$(params.item)`)
	s.awaitReason(run, "Succeeded")
	assert.Equal(t, map[string]string{".": "", "0": "earlier\n", "1": "1\n", "2": "2\n", "3": "3\n"}, textsIn(t, volume+"/scores"))
}

// holdThenAsk starts runs that each hold something in an actor, and then all ask for as much again.
func (s *scenario) holdThenAsk(runs int, option, cluster string) (started []client.Object) {
	l := s.ledger()
	for range runs {
		started = append(started, argoInline(s, s.pool, python(
			`actor = ray.remote(type("Model", (), {"ask": lambda _: 1})).options(`+option+`).remote()`, "ray.get(actor.ask.remote())",
			fmt.Sprintf("os.system(%q)", l.write("holds")+" && "+l.wait("ask")), "ray.get(ray.remote(lambda: 1).options("+option+").remote())"),
			cluster))
	}
	s.eventually("all hold their share", func(c *assert.CollectT) { assert.Len(c, l.lines(), runs) })
	l.open("ask")
	return started
}

func TestJobsThatWaitForEachOtherGetCPUsOrOneOfThemEnds(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	const cluster = `cluster: {workers: [], head: {rayStartParams: {num-cpus: "2", num-gpus: "2"}}}`
	oneEnds := func(runs []client.Object, resource string) {
		if s.awaitOutcome(runs[0]) {
			runs[0], runs[1] = runs[1], runs[0]
		}
		s.succeeds(runs[1])
		assert.Regexp(t, "waits for "+resource+`, which is held by the actor "Model" .* of run `+runs[1].GetName()+"; set sharing.needs",
			s.awaitEnd(runs[0].(*wfv1.Workflow), wfv1.WorkflowError)[0].Message)
	}
	if runs := s.holdThenAsk(2, "num_cpus=1", cluster); strings.HasPrefix(s.defaultImage(), newestRay) {
		s.succeeds(runs[0])
		s.succeeds(runs[1])
	} else {
		oneEnds(runs, "CPU")
	}
	s.runOnPool(python(`assert ray.cluster_resources()["CPU"] == 2`), cluster)
	oneEnds(s.holdThenAsk(2, "num_cpus=0, num_gpus=1", cluster), "GPU")
}

func TestSoakThreeRayDataJobsWithAnActorEachEndOnThreeCPUs(t *testing.T) {
	s := alone(t)
	s.releasePool()
	l := s.ledger()
	var runs []client.Object
	for range 3 {
		runs = append(runs, argoInline(s, s.pool, python("import ray.data", fmt.Sprintf("os.system(%q)", l.write("ready")+" && "+l.wait("all")),
			`Model = type("Model", (), {"__call__": lambda _, batch: batch})`,
			`assert ray.data.range(1000, override_num_blocks=20).map_batches(Model, concurrency=1, num_cpus=1).sum("id") == 499500`),
			"cluster: {"+libraries+"workers: [{name: cpu, rayStartParams: {num-cpus: '3'}}]}"))
	}
	s.eventually("all have begun", func(c *assert.CollectT) { assert.Len(c, l.lines(), len(runs)) })
	l.open("all")
	for _, run := range runs {
		s.succeeds(run)
	}
}

func TestMessageBeginsWithTheJobsOwnException(t *testing.T) {
	s := parallel(t)
	step := python("def score(row):", "    return row['label']", "ray.get(ray.remote(score).remote({}))")
	wf, task := argoInline(s, commonPool, step), s.taskRun(commonPool, oneTask(step))
	const cause = "KeyError: 'label' (rayshare_step.py, line 4); job "
	s.fails(wf)
	assert.Regexp(t, "^"+regexp.QuoteMeta(cause)+"[^\n]*$", pluginNodes(wf.(*wfv1.Workflow))[0].Message)
	assert.Contains(t, s.run("rayshare", "explain", wf.GetName()), ": Failed: "+cause)
	s.fails(task)
	assert.Contains(t, resultsOf(task)["ray-error"], cause)
}

func TestSoakMessageHasTheExceptionOfALibrarysWorker(t *testing.T) {
	for name, program := range map[string]string{
		"Data": "import ray.data; ray.data.range(4).map(score).materialize()",
		"Tune": "from ray import tune; raise tune.Tuner(score).fit().errors[0]",
		"Train": "from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer; DataParallelTrainer(score, " +
			"train_loop_config={'a': 1}).fit()",
	} {
		t.Run(name, func(t *testing.T) {
			s := alone(t)
			log, said := s.finish(s.terminal(commonPool, python("def score(config):", "    return config['label']", program)+withLibraries), 1)
			assert.Contains(t, said, "rayshare: KeyError: 'label' (rayshare_step.py, line 4); job ", log)
		})
	}
}
