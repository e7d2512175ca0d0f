//go:build e2e

package e2e

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

// recorder writes down all that a job can see on each node. It leaves out what Ray has and draws for itself.
var recorder = python(`import hashlib, pkgutil, psutil, re
from ray.experimental import internal_kv
# In that Ray, two calls to a job's supervisor race to set and to unset this.
raced = ["OMP_NUM_THREADS"] if ray.__version__ == "2.37.0" else []
def look():
    mounts = {line.split()[1] for line in open("/proc/self/mounts")} | {"/tmp/ray"}
    files = {}
    for folder, folders, names in os.walk("/"):
        folders[:] = sorted(name for name in folders if name != "__pycache__" and os.path.join(folder, name) not in mounts)
        digest = files.setdefault("/".join(folder.split("/")[:2]), hashlib.sha256())
        for path in (os.path.join(folder, name) for name in sorted(folders + names)):
            if path not in mounts:
                stat = os.lstat(path)
                digest.update(repr((path, stat.st_mode, os.path.isdir(path) or (stat.st_size, stat.st_mtime_ns))).encode())
    own = {os.getpid(), *(p.pid for p in psutil.Process().parents())}
    commands = [" ".join(p.info["cmdline"] or []) for p in psutil.process_iter(["cmdline"]) if p.pid not in own]
    return {
        "files": {top: digest.hexdigest() for top, digest in files.items()},
        "modules": sorted(module.name for module in pkgutil.iter_modules()),
        "processes": sorted(c for c in commands if c and not re.search(r"^ray(::(IDLE|JobSupervisor)|-dashboard)|Agent|/ray/|/ray |rayshare-node|while kill|^sleep 1$|wget|sleep 2147483647|multiprocessing", c)),
        "ports": sorted({c.laddr.port for c in psutil.net_connections() if c.status == "LISTEN" and not 10002 <= c.laddr.port < 11000 and c.laddr.port < 32768}),
        "variables": {name: hashlib.sha256(re.sub(r"rayshare-\w{20}", "", value).encode()).hexdigest()[:4] for name, value in os.environ.items() if not name.startswith(("RAY_JOB", "RAYSHARE_STEP", *raced))},
    }
seen = {f"{kind} on the {where}": value for where, view in {"head": look(), "worker": ray.get(ray.remote(look).options(num_cpus=0.1).remote())}.items() for kind, value in view.items()}
from ray.util.state import list_actors
seen["actors"] = sorted(a.name or a.class_name for a in list_actors(filters=[("state", "!=", "DEAD")]) if a.class_name != "JobSupervisor")
seen["placement groups"] = [group["name"] for group in ray.util.placement_group_table().values() if group["state"] != "REMOVED"]
seen["keys"] = sorted({re.sub(r"(?s)[:_]?(rayshare-|[0-9a-f]{8}).*", "", key.decode("latin-1")) for key in internal_kv._internal_kv_list("") if not re.match(b"extra_usage_tag|library_usage|hardware_usage", key)})
json.dump(seen, open(os.environ["RAYSHARE_OUTPUTS"], "w"), sort_keys=True)`)

// messyRuns each leave other things, on the head and on the worker.
var messyRuns = []string{
	python(`import site
def litter():
    os.makedirs(os.path.expanduser("~/ray_results/train"))
    for path in "~/ray_results/train/checkpoint", "/tmp/index.db", site.getsitepackages()[0] + "/installed.py", "/opt/\udcff":
        open(os.path.expanduser(path), "w").close()
    os.makedirs("/tmp/shut/in")
    os.chmod("/tmp/shut", 0)
litter(), ray.get(ray.remote(litter).remote())`),
	python(`from ray.experimental import internal_kv
Model = ray.remote(num_cpus=0.25, max_restarts=-1)(type("Model", (), {"ask": lambda _: 1}))
actors = [Model.options(name="model", lifetime="detached", get_if_exists=True).remote(), Model.options(lifetime="detached").remote()]
ray.get([actor.ask.remote() for actor in actors])
ray.get(ray.util.placement_group([{"CPU": 0.5}], name="slots", lifetime="detached").ready())
internal_kv._internal_kv_put("best", "0.9")
ray.get(ray.remote(lambda: internal_kv._internal_kv_put(b"seen", b"1", namespace="team")).remote())`),
	python(`import sys
def serve():
    subprocess.run(f"setsid env -i {sys.executable} -m http.server 18080 >/dev/null 2>&1 </dev/null & until nc -w 1 127.0.0.1 18080 </dev/null; do sleep 0.1; done", shell=True, check=True)
serve(), ray.get(ray.remote(serve).remote())
def daemon():
    with socket.create_server(("", 18081)):
        if not os.fork():
            os.setsid()
            if not os.fork():
                time.sleep(600)
            os._exit(0)
        os.wait()
ray.get(ray.remote(daemon).remote())`),
}

// differences returns what a job sees differently after each messy run than on the fresh cluster.
func (s *scenario) differences(runs []string, lines ...string) map[string]string {
	s.releasePool()
	look := func() (seen map[string]json.RawMessage, cluster sharing.ClusterRef) {
		outputs, _, cluster := s.runOnPool(append([]string{recorder}, lines...)...)
		require.NoError(s, json.Unmarshal([]byte(outputs), &seen))
		return seen, cluster
	}
	fresh, first := look()
	differences := map[string]string{}
	for _, messy := range runs {
		s.runOnPool(append([]string{messy}, lines...)...)
		seen, cluster := look()
		require.Equal(s, first, cluster, "the pool stays warm")
		for what := range fresh {
			if !bytes.Equal(fresh[what], seen[what]) {
				differences[what] = fmt.Sprintf("%s, and then %s", fresh[what], seen[what])
			}
		}
	}
	return differences
}

func TestJobSeesAUsedClusterAsAFreshOne(t *testing.T) {
	assert.Empty(t, parallel(t).differences(messyRuns))
}

func TestJobSeesEveryKindOfLeftoverIfTheyAreKept(t *testing.T) {
	differences := parallel(t).differences([]string{messyRuns[0] +
		strings.Join([]string{"", strings.TrimPrefix(messyRuns[1], python()), strings.TrimPrefix(messyRuns[2], python())}, "")}, keeping)
	for _, what := range []string{"files", "modules", "processes", "ports"} {
		assert.Contains(t, differences, what+" on the head")
		assert.Contains(t, differences, what+" on the worker")
	}
	for _, what := range []string{"actors", "placement groups", "keys"} {
		assert.Contains(t, differences, what)
	}
}

// volume returns a folder, and the lines that mount it at /volume in a cluster of one pod.
func (s *scenario) volume() (folder, cluster string) {
	s.needLab()
	folder = "/run/" + s.pool
	require.NoError(s, os.Mkdir(folder, 0o750))
	s.Cleanup(func() { assert.NoError(s, os.RemoveAll(folder)) })
	return folder, `cluster: {workers: [], head: {rayStartParams: {num-cpus: "2"}}, volumes: [{name: own, hostPath: {path: ` + folder +
		`}}], volumeMounts: [{name: own, mountPath: /volume}]}`
}

// wheel returns one whose module says which build it is.
func wheel(tb testing.TB, name, version, build string) []byte {
	return wheelOf(tb, name, version, map[string]string{name + "/__init__.py": "BUILD = '" + build + "'\n"})
}

func wheelOf(tb testing.TB, name, version string, files map[string]string) []byte {
	info := name + "-" + version + ".dist-info/"
	maps.Copy(files, map[string]string{
		info + "RECORD":   "",
		info + "METADATA": "Metadata-Version: 2.1\nName: " + name + "\nVersion: " + version + "\n",
		info + "WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
	})
	return zipOf(tb, files)
}

func zipOf(tb testing.TB, files map[string]string) []byte {
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	for name, text := range files {
		file, err := archive.Create(name)
		require.NoError(tb, err)
		_, err = file.Write([]byte(text))
		require.NoError(tb, err)
	}
	require.NoError(tb, archive.Close())
	return packed.Bytes()
}

func TestSoakCachesAndVolumesStayAndAChangedImageFileRetiresTheCluster(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	folder, cluster := s.volume()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "six-9.0-py3-none-any.whl"), wheel(t, "six", "9.0", "upgraded"), 0o600))
	_, _, first := s.runOnPool("entrypoint: mkdir -p ~/.cache/models /volume/data && touch ~/.cache/models/a /volume/data/b && ln -s "+
		"/volume/data /tmp/link", cluster)
	_, _, second := s.runOnPool("entrypoint: test -e ~/.cache/models/a -a -e /volume/data/b -a ! -L /tmp/link", cluster)
	assert.Equal(t, first, second)

	// The other run keeps the cluster in sight.
	l := s.ledger()
	other := argoInline(s, s.pool, "entrypoint: "+l.wait("end"), cluster)
	s.awaitRunning(other)
	s.runOnPool("entrypoint: pip install --upgrade --no-index /volume/six-9.0-py3-none-any.whl", cluster)
	_, said, third := s.runOnPool(`entrypoint: python -c 'import six; six.PY3'`, cluster)
	assert.NotEqual(t, first, third)
	assert.Regexp(t, `It did not use cluster `+first.Name+`: in pod \S+, a job has deleted "\S+/site-packages/six\S+", which the image has; .* sharing.keepPaths`, said)
	l.open("end")
	s.awaitSuccess(other)
	s.awaitGone(clusterStub(first))
}

func TestFileOfAnEndedRunIsNeitherMetNorTakenFromARunThatOverlaps(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	l := s.ledger()
	long := s.submit(s.pool,
		"spec:\n  templates:\n  - {name: main, steps: [[{name: wait, template: wait}], [{name: read, template: read}]]}\n"+
			"  - name: wait\n    plugin:\n      rayshare:\n"+indent(8, "entrypoint: "+l.wait("end"), headOnly)+
			"  - name: read\n    plugin:\n      rayshare:\n"+indent(8, "entrypoint: cat /tmp/index.db", headOnly))
	used := s.awaitRunning(long).Cluster
	_, _, tidy := s.runOnPool("entrypoint: touch $TMPDIR/index.db index.db", headOnly)
	_, _, untidy := s.runOnPool("entrypoint: touch /tmp/index.db", headOnly)
	assert.Equal(t, []sharing.ClusterRef{used, used}, []sharing.ClusterRef{tidy, untidy})
	_, said, fresh := s.runOnPool("entrypoint: test ! -e /tmp/index.db", headOnly)
	assert.NotEqual(t, used, fresh)
	assert.Regexp(t, `"/tmp/index.db" may be an ended run's.*sharing.keepPaths`, said)
	// The file may as well be its own, so its next step stays.
	l.open("end")
	s.awaitSuccess(long)
	assert.Equal(t, []sharing.ClusterRef{used}, s.clustersUsed(long))
}

func TestSoakModelOutlastsIdleTimeoutAndMaxAgeButNotItsRun(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	const policy = "sharing: {idleTimeout: 1s, maxAge: 1s}"
	const model = `ray.remote(type("Model", (), {"load": lambda self: setattr(self, "loaded", 1), "ask": lambda self: hasattr(self, "loaded")})).options(name="model", lifetime="detached", get_if_exists=True).remote()`
	wf := s.submit(s.pool, "spec:\n  templates:\n  - {name: main, steps: [[{name: load, template: load}], [{name: pause, template: "+
		"pause}], [{name: use, template: use}]]}\n  - {name: pause, suspend: {}}\n"+
		"  - name: load\n    plugin:\n      rayshare:\n"+indent(8, python("model = "+model, "ray.get(model.load.remote())"), policy, headOnly)+
		"  - name: use\n    plugin:\n      rayshare:\n"+indent(8, python("model = "+model, "assert ray.get(model.ask.remote())"),
		policy, headOnly))
	s.eventually("the run holds its cluster between its steps", func(c *assert.CollectT) {
		assert.Regexp(c, wf.Name+".*holding what it has left", s.run("rayshare", "status"))
	})
	s.resume(wf)
	s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	used := s.clustersUsed(wf)
	require.Len(t, used, 1)
	s.awaitGone(clusterStub(used[0]))
}

func TestSoakServerThatAStepHasStartedHoldsItsClusterForTheRun(t *testing.T) {
	s := parallel(t)
	step := func(name, entrypoint string) string {
		return "  - name: " + name + "\n    plugin:\n      rayshare:\n" +
			indent(8, "entrypoint: "+entrypoint, "sharing: {idleTimeout: 0s}", "submitter: {mode: inline}", headOnly)
	}
	wf := s.submit("", "spec:\n  templates:\n  - {name: main, steps: [[{name: serve, template: serve}], [{name: ask, template: ask}]]}\n"+
		step("serve", "setsid python -m http.server 18080 -d / >/dev/null 2>&1 & until nc -w 1 127.0.0.1 18080 </dev/null; do sleep 0.1; done")+
		step("ask", "wget -qO- http://127.0.0.1:18080/etc/passwd"))
	s.awaitEnd(wf, wfv1.WorkflowSucceeded)
}

func TestSoakStepAfterARestartOfTheHeadHasItsWorkers(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	_, _, used := s.runOnPool("entrypoint: 'true'")
	s.signal(headOf(used), syscall.SIGKILL)
	s.eventually("the head has restarted", func(c *assert.CollectT) {
		assert.Positive(c, s.pods(headOf(used))[0].Status.ContainerStatuses[0].RestartCount)
	})
	s.runOnPool(python(`assert ray.cluster_resources().get("CPU") == 2`))
}

func TestSoakFortyItemsSucceedOnAHeadOfTwoGiB(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	wf := s.submit(s.pool, "spec:\n  templates:\n  - {name: main, steps: [[{name: item, template: item, withSequence: {count: 40}}]]}\n"+
		"  - name: item\n    plugin:\n      rayshare:\n"+indent(8, "python: |\n  import time\n  data = b'x' * (150 << 20)\n  time.sleep(4)",
		"submitter: {mode: inline}",
		"cluster: {workers: [], head: {rayStartParams: {num-cpus: '0'}, resources: {limits: {memory: 2Gi}}}}"))
	s.awaitSaid(wf, "has 2.0 GiB of memory, and runs as many jobs as fit")
	s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	assert.Len(s, s.clustersUsed(wf), 1)
}

func TestClusterWithoutATokenIsFencedAndStillReachedFromOutside(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	command := s.terminal(s.pool, "entrypoint: echo mode $RAY_AUTH_MODE; cp in out\nfiles: {outputs: [out]}\nruntimeEnv: {working_dir: "+
		".}\ncluster: {auth: none, workers: []}")
	contents := strings.Repeat("0123456789", 2<<20)
	command.Dir = s.folderWith(map[string]string{"in": contents})
	log, _ := s.finish(command, 0)
	assert.Contains(t, log, "mode disabled\n")
	back, err := os.ReadFile(filepath.Join(command.Dir, "out"))
	require.NoError(t, err)
	assert.Len(t, back, len(contents))
	cluster := s.clusters(client.MatchingLabels{sharing.PoolLabel: s.pool})[0]
	assert.Contains(t, s.fencedPods(), cluster.Status.Head.PodName)
}

// fencedPods returns the names of those that the chart's NetworkPolicy selects.
func (s *scenario) fencedPods() string {
	selector := s.run("kubectl", "get", "networkpolicy", "rayshare-ray", "--output",
		`go-template={{range $k, $v := .spec.podSelector.matchLabels}}{{$k}}={{$v}}{{end}}`)
	require.NotEmpty(s, selector)
	return s.run("kubectl", "get", "pods", "--selector", selector, "--output=name")
}
