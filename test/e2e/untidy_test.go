//go:build e2e

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

const (
	keeping = "sharing: {leftovers: keep}"
	// withLibraries has Ray Data and Serve. `make soak` adds it to the lab. On two busy cores, Serve would give up on its proxy.
	withLibraries = "cluster: {image: " + newestRay + "-libraries, env: [{name: RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S, value: '120'}, " +
		"{name: RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S, value: '120'}]}"
)

func python(lines ...string) string {
	return "python: |\n" + indent(2,
		append([]string{"import json, os, ray, socket, subprocess, time", `ray.init(namespace="app")`}, lines...)...)
}

var (
	leavesAnActor = python(`actor = ray.remote(type("Model", (), {"ask": lambda _: 1})).options(name="model", lifetime="detached", num_cpus=0.5).remote()`, "ray.get(actor.ask.remote())")
	leavesAGroup  = python(`ray.get(ray.util.placement_group([{"CPU": 0.5}], name="slots", lifetime="detached").ready())`)
	leavesServe   = python("from ray import serve",
		`serve.run(serve.deployment(ray_actor_options={"num_cpus": 0.5})(type("Hello", (), {"__call__": lambda *_: "hi"})).bind(), name="hello")`)
	leavesServers = python(`serve = lambda: subprocess.run("setsid python -m http.server 18080 >/dev/null 2>&1 </dev/null & until nc -w 1 127.0.0.1 18080 </dev/null; do sleep 0.1; done", shell=True, check=True).returncode`,
		"serve(), ray.get(ray.remote(serve).remote())")

	// probe needs the whole cluster, and reports all that it can see.
	probe = python(`def look():
    zombies = lambda: {line.split()[1] for line in os.popen("ps -o stat,pid") if line.startswith("Z")}
    # Any process is a zombie for a moment.
    lasting, end = zombies(), time.time() + 10
    while lasting and time.time() < end: lasting &= zombies()
    return {"ports": [port for port in (8000, 18080) if socket.socket().connect_ex(("127.0.0.1", port)) == 0], "zombies": len(lasting)}
report = {"head": look(), "worker": ray.get(ray.remote(look).options(num_cpus=2).remote())}
report["actors"] = [actor for actor in ray.util.list_named_actors(all_namespaces=True) if actor["namespace"] in ("app", "serve")]
report["groups"] = [group["name"] for group in ray.util.placement_group_table().values() if group["state"] != "REMOVED"]
json.dump(report, open(os.environ["RAYSHARE_OUTPUTS"], "w"))`)
)

// runOnPool runs a step from a terminal, and returns its outputs, what it has said, and its cluster.
func (s *scenario) runOnPool(lines ...string) (outputs, said string, cluster sharing.ClusterRef) {
	s.Helper()
	command, file := s.terminal(s.pool, strings.Join(lines, "\n")), filepath.Join(s.TempDir(), "outputs")
	command.Args = append(command.Args, "--outputs", file)
	_, said = s.finish(command, 0)
	text, err := os.ReadFile(file)
	require.NoError(s, err)
	name := regexp.MustCompile(`succeeded on cluster (\S+)`).FindStringSubmatch(said)[1]
	object := clusterStub(sharing.ClusterRef{Namespace: s.namespace, Name: name})
	// One that the run has made unfit may have gone.
	require.NoError(s, client.IgnoreNotFound(api.Get(s.Context(), client.ObjectKeyFromObject(object), object)))
	return string(text), said, sharing.RefTo(object)
}

// releasePool deletes the pool's clusters when the test ends, however long they would idle.
func (s *scenario) releasePool() {
	s.Cleanup(func() {
		for _, cluster := range s.clusters(client.MatchingLabels{sharing.PoolLabel: s.pool}) {
			// It may have gone meanwhile.
			_ = s.command("rayshare", "release", "--force", cluster.Name).Run()
		}
	})
}

func TestSoakProbeNamesWhatEarlierRunsHaveKept(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	s.runOnPool(leavesServers, keeping, withLibraries)
	report, _, _ := s.runOnPool(probe, keeping, withLibraries)
	assert.Contains(t, report, "18080")

	culprits := map[string]string{leavesAnActor: `detached actor "model"`, leavesAGroup: `detached placement group "slots"`,
		leavesServe: `Serve application "hello"`}
	var named []string
	for job, what := range culprits {
		wf := argoInline(s, s.pool, job, keeping, withLibraries)
		assert.Contains(t, s.succeeds(wf).Verdict.Message, "It left, for later runs to meet: "+what)
		assert.Contains(t, s.run("rayshare", "status"), wf.GetName()+" has left the "+what)
		named = append(named, what+" (0.5 CPU), which run "+wf.GetName()+" has left")
	}
	starved := argoInline(s, s.pool, probe, keeping, withLibraries)
	s.awaitSaid(starved, "(2 CPU) waits: the cluster has 2 CPU, held by")
	for _, culprit := range named {
		s.awaitSaid(starved, culprit)
	}
	require.NoError(t, api.Delete(t.Context(), starved))
}

func TestSoakServeLastsUntilTheEndOfTheRunThatStartedIt(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	l := s.ledger()
	serving := argoInline(s, s.pool, leavesServe+indent(2, "os.system('"+l.write("serves")+" && "+l.wait("end")+"')"), withLibraries)
	s.eventually("it serves", func(c *assert.CollectT) { assert.Len(c, l.lines(), 1) })
	_, _, first := s.runOnPool("entrypoint: 'true'", withLibraries)
	_, _, second := s.runOnPool("entrypoint: 'true'", withLibraries)
	assert.Equal(t, first, second)
	l.open("end")
	s.awaitSuccess(serving)
	s.awaitGone(clusterStub(first))
}

func TestSoakRayDataIsNotDisturbedByTheEndOfTheRunThatStartedIt(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	l := s.ledger()
	const count = "assert ray.data.range(100).map(lambda row: row).sum('id') == 4950"
	gated := func(name string) string {
		return python(count, `shared = lambda: {(a["namespace"], a["name"]): ray.get_actor(a["name"], a["namespace"])._actor_id for a in ray.util.list_named_actors(True) if "SUPERVISOR" not in a["namespace"] and a["namespace"] != "ray.dataset"}`,
			"before = shared()", "os.system('"+l.write(name)+" && "+l.wait(name)+"')", count, "assert before and before.items() <= shared().items()")
	}
	a := argoInline(s, s.pool, gated("a"), withLibraries)
	s.eventually("A has used Ray Data", func(c *assert.CollectT) { assert.Len(c, l.lines(), 1) })
	b := argoInline(s, s.pool, gated("b"), withLibraries)
	s.eventually("B has too", func(c *assert.CollectT) { assert.Len(c, l.lines(), 2) })
	l.open("a")
	s.awaitSuccess(a)
	s.eventually("A's leftovers are removed", func(c *assert.CollectT) {
		cluster := s.clusters(client.MatchingLabels{sharing.PoolLabel: s.pool})[0]
		_, visiting := sharing.VisitOf(&cluster, a.GetUID())
		assert.False(c, visiting)
		assert.Empty(c, sharing.Retired(&cluster))
	})
	l.open("b")
	s.awaitSuccess(b)
}

func TestSoakWorkersThatARunHasRequestedGo(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	autoscaling := growsAWorker[1]
	_, _, light := s.runOnPool("entrypoint: 'true'", autoscaling)
	_, _, requested := s.runOnPool(python("ray.autoscaler.sdk.request_resources(num_cpus=2)",
		"while len(ray.nodes()) < 2: time.sleep(0.5)"), autoscaling)
	assert.Equal(t, light, requested)
	_, _, next := s.runOnPool("entrypoint: 'true'", autoscaling)
	s.awaitGone(clusterStub(requested))
	assert.Empty(t, s.pods(workerOf(next)))
}

func TestSoakFullDiskCostsTheNextStepNothingOrOneRetry(t *testing.T) {
	t.Parallel()
	// Ray reports on /tmp, and so cannot see a volume below that.
	for _, folder := range []string{"/tmp", "/tmp/ray"} {
		t.Run(folder, func(t *testing.T) {
			s := parallel(t)
			s.releasePool()
			small := "cluster: {workers: [], volumes: [{name: small, emptyDir: {medium: Memory, sizeLimit: 200Mi}}], volumeMounts: [{name: " +
				"small, mountPath: " + folder + "}]}"
			_, _, full := s.runOnPool("entrypoint: cat /dev/zero >/tmp/ray/fill 2>/dev/null; true", small)
			wf := s.submit(s.pool, oneStep(python("print(1)"), small, "submitter: {mode: inline}")+indent(4,
				"retryStrategy: {retryPolicy: OnError, limit: 1}"))
			nodes := s.awaitEnd(wf, wfv1.WorkflowSucceeded)
			t.Log(summary(wf))
			if len(nodes) > 1 {
				assert.Contains(t, nodes[0].Message, "disk")
			}
			s.awaitGone(clusterStub(full))
		})
	}
}

func TestSoakStepDoesNotStartOnAWorkerThatHasCrashedForGood(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	_, _, used := s.runOnPool("entrypoint: 'true'")
	s.signal(workerOf(used), syscall.SIGSTOP)
	s.eventually("Kubernetes has noticed", func(c *assert.CollectT) {
		assert.Zero(c, s.clusters(client.MatchingLabels{sharing.PoolLabel: s.pool})[0].Status.ReadyWorkerReplicas)
	})
	_, said, fresh := s.runOnPool(python(`assert ray.cluster_resources()["CPU"] == 2`))
	assert.Contains(t, said, "to come back: 0 of 1 workers are ready")
	assert.NotEqual(t, used, fresh)
}

// trains has Ray Tune and Ray Train write to their default path, and says what each has found there.
func trains(name, between string) string {
	return python(`import ray.train, tempfile
from ray import tune
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer
print("tune found", os.path.exists(os.path.expanduser("~/ray_results/tune-`+name+`")))
tune.Tuner(lambda config: {"score": 1}, run_config=tune.RunConfig(name="tune-`+name+`")).fit()
def loop():
    with tempfile.TemporaryDirectory() as folder:
        open(folder + "/weights", "w").close()
        ray.train.report({"resumed": ray.train.get_checkpoint() is not None}, checkpoint=ray.train.Checkpoint.from_directory(folder))
result = DataParallelTrainer(loop, run_config=ray.train.RunConfig(name="train-`+name+`")).fit()
print("train resumed", result.metrics["resumed"])
assert ray.data.range(100).map(lambda row: row).sum("id") == 4950`, between, "assert os.listdir(result.checkpoint.path) == ['weights']")
}

func TestSoakExperimentsOfOneNameStartFromNothingBesideAnotherRun(t *testing.T) {
	s := alone(t)
	s.releasePool()
	l := s.ledger()
	const cluster = "cluster: {image: " + newestRay +
		"-libraries, workers: [], head: {rayStartParams: {num-cpus: '4'}, resources: {limits: {memory: 6Gi}}}}"
	long := argoInline(s, s.pool, trains("long", "os.system('"+l.write("trained")+" && "+l.wait("end")+"')"), cluster)
	s.eventually("the long run has trained", func(c *assert.CollectT) { assert.Len(c, l.lines(), 1, s.said(long)) })
	used := s.awaitRunning(long).Cluster
	for range 2 {
		log, said := s.finish(s.terminal(s.pool, trains("same", "")+cluster), 0)
		assert.Contains(t, log, "tune found False")
		assert.Contains(t, log, "train resumed False")
		assert.Contains(t, said, "succeeded on cluster "+used.Name)
	}
	l.open("end")
	s.awaitSuccess(long)
	_, _, last := s.runOnPool("entrypoint: test ! -e ~/ray_results", cluster)
	assert.Equal(t, used, last)
}

func TestSoakRunThatLeavesServeRetiresItsCluster(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	_, said, used := s.runOnPool(leavesServe, withLibraries)
	assert.Contains(t, said, `Serve application "hello"`)
	report, _, fresh := s.runOnPool(probe, withLibraries)
	assert.JSONEq(t, `{"head": {"ports": [], "zombies": 0}, "worker": {"ports": [], "zombies": 0}, "actors": [], "groups": []}`, report)
	assert.NotEqual(t, used, fresh)
}

func TestSoakRayDatasActorsNeverHaveARunsSecret(t *testing.T) {
	// Ray Data gives its actors a minute to start, which a busy lab can take.
	s := alone(t)
	s.releasePool()
	token := "t" + rand.String(20)
	s.secret("a", token)
	first := s.succeeds(argoPod(s, s.pool,
		python("import ray.data", "assert ray.data.range(10).map(lambda row: {'n': len(os.environ['TOKEN'])}).sum('n') == 210"),
		"envFrom: [{secretRef: {name: $POOL-a}}]", withLibraries))
	_, said, cluster := s.runOnPool(python("import ray.data", "assert ray.data.range(10).count() == 10"), withLibraries)
	assert.Equal(t, first.Cluster, cluster, said)
	const everything = "cat /proc/*/cmdline /proc/*/environ 2>/dev/null; true"
	seen := s.shellOn(headOf(cluster), everything) + s.shellOn(workerOf(cluster), everything)
	assert.Equal(t, [2]bool{true, false}, [2]bool{strings.Contains(seen, "ray::_StatsActor"), strings.Contains(seen, token)})
}
