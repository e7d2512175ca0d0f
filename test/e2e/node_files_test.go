//go:build e2e

package e2e

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/sharing"
)

const (
	twoWorkers = "cluster: {workers: [{name: cpu, replicas: 2}]}"
	plainOut   = "outputs: {artifacts: [{name: out, path: out, archive: {none: {}}}]}"
)

// onNodes is a job's source, after helpers that write a file, and that run a function on the worker with a number.
func onNodes(lines ...string) string {
	return python(append([]string{`import pathlib, shutil, tempfile, urllib.request
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
def write(name, text):
    pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(name).write_text(text)
def workers():
    return sorted((n for n in ray.nodes() if n["Alive"] and "CPU" in n["Resources"]), key=lambda n: n["NodeManagerHostname"])
def on(number, function, *args):
    there = NodeAffinitySchedulingStrategy(workers()[number]["NodeID"], soft=False)
    return ray.remote(lambda *args: function(*args)).options(num_cpus=0.1, max_retries=0, scheduling_strategy=there).remote(*args)
def sh(line):
    subprocess.run(line, shell=True, check=True)`}, lines...)...)
}

// storedFiles returns an output that is no archive, by the names below its key.
func (s *scenario) storedFiles(wf *wfv1.Workflow, node wfv1.NodeStatus, name string) map[string]string {
	s.Helper()
	output, files := node.Outputs.GetArtifactByName(name), map[string]string{}
	require.NotNil(s, output, node.Message)
	for _, key := range s.storedKeys(wf) {
		if below, found := strings.CutPrefix(key, output.S3.Key+"/"); found {
			object, err := s.store().GetObject(s.Context(), storeBucket, key, minio.GetObjectOptions{})
			require.NoError(s, err)
			text, err := io.ReadAll(object)
			require.NoError(s, err)
			files[below] = string(text)
		}
	}
	return files
}

// put stores an object under the scenario's own key.
func (s *scenario) put(name string, contents io.Reader, size int64) {
	s.Helper()
	_, err := s.store().PutObject(s.Context(), storeBucket, s.pool+"/"+name, contents, size,
		minio.PutObjectOptions{DisableContentSha256: true})
	require.NoError(s, err)
	s.Cleanup(func() {
		assert.NoError(s, s.store().RemoveObject(s.Context(), storeBucket, s.pool+"/"+name, minio.RemoveObjectOptions{}))
	})
}

func (s *scenario) putText(name, text string) { s.put(name, strings.NewReader(text), int64(len(text))) }

func TestWhatAWorkerDoesToAnInputIsInTheOutput(t *testing.T) {
	s := parallel(t)
	for _, name := range []string{"step.json", "lock", "kept", "dropped"} {
		s.putText("state/"+name, "given")
	}
	wf := s.submit(commonPool, oneStep(onNodes(`class Actor:
    def work(self):
        write("state/step.json", "rewritten"), os.remove("state/lock"), write("state/new/task", "task"), write("only", "task")
actor = ray.remote(num_cpus=0.1)(Actor).remote()
ray.get(actor.work.remote())
write("state/new/driver", "driver"), os.remove("state/dropped")`))+indent(4, `inputs: {artifacts: [{name: state, path: state, s3: {key: $POOL/state}}]}
outputs: {artifacts: [{name: state, path: state, archive: {none: {}}}, {name: only, path: only, archive: {none: {}}}]}`))
	node := s.awaitEnd(wf, wfv1.WorkflowSucceeded)[0]
	assert.Equal(t, map[string]string{"step.json": "rewritten", "kept": "given", "new/task": "task", "new/driver": "driver"},
		s.storedFiles(wf, node, "state"))
	assert.Equal(t, "task", s.readStored(node, "only"))
	r := s.records(wf)[0]
	s.awaitNoFolder(r.Cluster, r.Job)
}

func TestWorkersThatDisagreeOrGoNeverPassForASuccess(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	start := func(lines ...string) *wfv1.Workflow {
		return s.submit(s.pool, oneStep(onNodes(lines...), twoWorkers)+indent(4, plainOut))
	}
	// Each task has the file open before the other's can have come.
	race := func(text string) *wfv1.Workflow {
		return start(`os.mkdir("out")
def task(i):
    with open("out/result.txt", "w") as file:
        write(f"out/ready/{i}", "")
        while len(os.listdir("out/ready")) < 2:
            time.sleep(0.1)
        file.write(` + text + `)
ray.get([on(i, task, i) for i in (0, 1)])
shutil.rmtree("out/ready")`)
	}
	equal, different := race(`"same"`), race("str(i)")
	assert.Equal(t, map[string]string{"result.txt": "same"}, s.storedFiles(equal, s.awaitEnd(equal, wfv1.WorkflowSucceeded)[0], "out"))
	assert.Regexp(t, `"out/result.txt" differs between pod \S+-worker-\S+ and pod \S+-worker-`,
		s.awaitEnd(different, wfv1.WorkflowFailed)[0].Message)
	assert.Empty(t, s.storedKeys(different))

	// Each job's task is cut off on a worker, and its driver ignores that.
	l := s.ledger()
	cutOff := func(worker int, work string) *wfv1.Workflow {
		wf := start(fmt.Sprintf(`def task(job):
    os.environ["RAYSHARE_OUTPUTS"] = job
    write("out/whole", "whole")
    %s
    sh(%q)
    time.sleep(600)
try:
    ray.get(on(%d, task, os.environ["RAYSHARE_OUTPUTS"]))
except ray.exceptions.RayError:
    pass`, work, l.write("ran"), worker))
		l.awaitRan(s.awaitRunning(wf))
		return wf
	}
	const half = `half = open("out/half", "w"); half.write("half"); half.flush()`
	killed, evictedWriting, evicted := cutOff(0, half), cutOff(1, half), cutOff(1, "pass")
	cluster := s.records(killed)[0].Cluster
	workers := s.pods(workerOf(cluster))
	require.Len(t, workers, 2)
	s.run("kubectl", "label", "pod", workers[0].Name, s.pool+"=killed")
	require.NoError(t, api.Delete(t.Context(), &workers[1]))
	require.True(t, s.destroy(victim{s.namespace, s.pool + "=killed", ""}))

	assert.Contains(t, s.awaitEnd(killed, wfv1.WorkflowError)[0].Message,
		"pod "+workers[0].Name+" was lost while it may have had files that it had not sent")
	assert.Contains(t, s.awaitEnd(evictedWriting, wfv1.WorkflowError)[0].Message, `"out/half" was still being written on pod `+workers[1].Name)
	assert.Empty(t, append(s.storedKeys(killed), s.storedKeys(evictedWriting)...))
	assert.Equal(t, map[string]string{"whole": "whole"}, s.storedFiles(evicted, s.awaitEnd(evicted, wfv1.WorkflowSucceeded)[0], "out"))
}

// The workers join once the job runs, and have gone before it ends.
func TestAutoscaledWorkersGetInputsAndSecretsAndLeaveTheirShards(t *testing.T) {
	s := parallel(t)
	s.secret("a", "hunter2")
	const pod = `template: {spec: {containers: [{name: ray, image: "$IMAGE", resources: {requests: {cpu: 50m, memory: 256Mi}, limits: {memory: 4Gi}}}]}}`
	wf := s.submit("", oneStep(onNodes(`shard = lambda i: write(f"out/{i}", open("data").read() + os.environ["TOKEN"][::-1])
ray.get([ray.remote(shard).remote(i) for i in range(8)])
while workers():
    time.sleep(0.5)`), "envFrom: [{secretRef: {name: $POOL-a}}]", `cluster:
  spec:
    enableInTreeAutoscaling: true
    autoscalerOptions: {idleTimeoutSeconds: 5, resources: {requests: {cpu: 50m}}}
    headGroupSpec: {rayStartParams: {num-cpus: "0", object-store-memory: "100000000"}, `+pod+`}
    workerGroupSpecs:
    - {groupName: cpu, replicas: 0, minReplicas: 0, maxReplicas: 2, rayStartParams: {num-cpus: "4", object-store-memory: "100000000"}, `+pod+`}`)+
		indent(4, plainOut, `inputs: {artifacts: [{name: data, path: data, raw: {data: "rows "}}]}`))
	want := map[string]string{}
	for i := range 8 {
		want[fmt.Sprint(i)] = "rows 2retnuh"
	}
	assert.Equal(t, want, s.storedFiles(wf, s.awaitEnd(wf, wfv1.WorkflowSucceeded)[0], "out"))
}

func TestInputIsLoadedOnceAndIsEachJobsOwn(t *testing.T) {
	s := parallel(t)
	s.putText("data", "original")
	var served atomic.Int64
	text := strings.Repeat("web", 1<<20)
	port := s.serve(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Range") != "bytes=0-0" {
			served.Add(1)
		}
		w.Header().Set("ETag", `"one"`)
		http.ServeContent(w, request, "", time.Time{}, strings.NewReader(text))
	}))
	reads := func(want, access string) *wfv1.Workflow {
		return s.submit(commonPool, oneStep(onNodes(`def check():
    assert open("data").read() == "`+want+`" and open("web").read() == "web" * 2**20
    for name in "data", "web":
        open(name, "r+").write("changed")
check(), ray.get(on(0, check))`))+indent(4, fmt.Sprintf(`inputs: {artifacts: [{name: data, path: data, s3: {key: $POOL/data%s}}, {name: web, path: web, http: {url: "http://%s:%d"}}]}`,
			access, nodeAddress, port)))
	}
	s.awaitSuccess(reads("original", ""))
	stranger := reads("original",
		`, endpoint: "`+storeAddress+`", insecure: true, bucket: artifacts, accessKeySecret: {name: lab-stores, key: user}, secretKeySecret: {name: tracking, key: token}`)
	s.awaitSuccess(reads("original", ""))
	assert.Regexp(t, "input artifact data could not be loaded: .*signature", s.awaitEnd(stranger, wfv1.WorkflowError)[0].Message)
	s.putText("data", "replaced")
	s.awaitSuccess(reads("replaced", ""))
	assert.EqualValues(t, 1, served.Load())
}

// smallDisks gives the head's jobs 100 MiB that the kernel enforces, and the worker's 40 that the kubelet would.
const smallDisks = `cluster:
  head: {volumes: [{name: rayshare-jobs, emptyDir: {medium: Memory, sizeLimit: 100Mi}}]}
  workers: [{name: cpu, volumes: [{name: rayshare-jobs, emptyDir: {sizeLimit: 40Mi}}]}]`

func TestFullDiskIsAnErrorThatNamesItAndLeavesNothing(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	bomb, err := exec.CommandContext(t.Context(), "sh", "-c", `cd "$0" && truncate -s 300M zeros && tar cz zeros`, t.TempDir()).Output()
	require.NoError(t, err)
	s.putText("bomb", string(bomb))
	s.put("medium", io.LimitReader(rand.Reader, 30<<20), 30<<20)
	l := s.ledger()
	const cure = ".* at /var/lib/rayshare has .* to spare; .*rayshare-jobs under cluster.volumes"
	fails := func(message, artifacts string, job ...string) {
		wf := s.submit(s.pool, oneStep(onNodes(job...), smallDisks)+indent(4, artifacts))
		assert.Regexp(t, message+cure, s.awaitEnd(wf, wfv1.WorkflowError)[0].Message)
		assert.Empty(t, s.storedKeys(wf))
		r := s.records(wf)[0]
		s.awaitNoFolder(r.Cluster, r.Job)
	}
	fails("input artifact data could not be loaded: there is no room for 300 MiB more: the disk of pod .*-head",
		"inputs: {artifacts: [{name: data, path: data, s3: {key: $POOL/bomb}}]}", fmt.Sprintf("sh(%q)", l.write("ran")))
	fails("got no folder on pod .*-worker-.*: there is no room for 30 MiB more",
		"inputs: {artifacts: [{name: data, path: data, s3: {key: $POOL/medium}}]}",
		`ray.get([on(0, sh, "wget -qO- `+l.url+`/write/ran/task") for _ in range(4)])`)
	assert.Empty(t, l.lines())
	// The processes that got no folder must not hold up the next job's on that worker.
	// The second job's input is still in the head's cache, and has to give way.
	fails("could not share the outputs of job .* with the other nodes: there is no room for 30 MiB more: the disk of pod .*-head", plainOut,
		`fill = os.open("fill", os.O_WRONLY | os.O_CREAT)
os.posix_fallocate(fill, 0, 60 * 2**20)
while shutil.disk_usage(".").free < 30 * 2**20:
    time.sleep(0.1)
os.posix_fallocate(fill, 0, 80 * 2**20)
ray.get(on(0, write, "out", "x" * 30 * 2**20))`)
	wf := s.submit(s.pool, oneStep("entrypoint: cat /dev/zero >out", smallDisks)+indent(4,
		"outputs: {artifacts: [{name: other, path: other, optional: true}]}"))
	assert.Regexp(t, "found no room: the disk of pod .*-head"+cure, s.awaitEnd(wf, wfv1.WorkflowError)[0].Message)
}

func (s *scenario) nodeAgentOf(v victim) []int {
	ours := s.processes(v)
	return slices.DeleteFunc(processesWith("cmdline", "rayshare-node\x00run\x00"), func(pid int) bool { return !slices.Contains(ours, pid) })
}

func TestKilledNodeAgentIsAnErrorAndLeavesNothing(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	l := s.ledger()
	for _, c := range []struct {
		gate    string
		node    func(sharing.ClusterRef) victim
		message string
	}{{"worker", workerOf, "-worker-.* was lost while it may have had files"}, {"head", headOf, "the job was lost: the head"}} {
		wf := s.submit(s.pool, oneStep(onNodes(`ray.get(on(0, write, "out/task", "task"))`,
			fmt.Sprintf("sh(%q)", l.write("ran")+" && "+l.wait(c.gate))))+indent(4, plainOut))
		r := l.awaitRan(s.awaitRunning(wf))
		agents := s.nodeAgentOf(c.node(r.Cluster))
		require.Len(t, agents, 1)
		signalAll(agents, syscall.SIGKILL)
		s.eventually("its container has gone with it", func(collect *assert.CollectT) {
			assert.NotContains(collect, s.nodeAgentOf(c.node(r.Cluster)), agents[0])
		})
		l.open(c.gate)
		assert.Regexp(t, c.message, s.awaitEnd(wf, wfv1.WorkflowError)[0].Message)
		assert.Empty(t, s.storedKeys(wf))
		s.eventually("Ray is back", func(collect *assert.CollectT) {
			nodes, err := s.ray(r.Cluster).Nodes(t.Context())
			assert.NoError(collect, err)
			assert.Len(collect, nodes, 2)
		})
		s.awaitNoFolder(r.Cluster, r.Job)
	}
}

func TestSoakWorkerIsKilledDuringATransfer(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	const size = 1 << 30
	s.put("data", io.LimitReader(rand.Reader, size), size)
	killWhen := func(wf *wfv1.Workflow, node func(sharing.ClusterRef) victim, pattern string) record {
		r := s.awaitRunning(wf)
		files := fmt.Sprintf("/var/lib/kubelet/pods/%s/volumes/kubernetes.io~empty-dir/rayshare-jobs/%s", s.pods(node(r.Cluster))[0].UID, pattern)
		pids := s.processes(workerOf(r.Cluster))
		require.Eventually(t, func() bool {
			found, _ := filepath.Glob(files)
			return len(found) > 0
		}, patience, time.Millisecond)
		signalAll(pids, syscall.SIGSTOP)
		require.True(t, s.destroy(workerOf(r.Cluster)))
		return r
	}
	// Ray runs the task again on the next worker, which fetches the input anew.
	l := s.ledger()
	in := s.submit(s.pool, oneStep(onNodes(`ray.get(ray.remote(lambda: write("out/size", str(os.path.getsize("data")))).remote())`))+
		indent(4, plainOut, "inputs: {artifacts: [{name: data, path: data, s3: {key: $POOL/data}}]}"))
	r := killWhen(in, workerOf, "packs/*.part")
	assert.Equal(t, map[string]string{"size": fmt.Sprint(size)}, s.storedFiles(in, s.awaitEnd(in, wfv1.WorkflowSucceeded)[0], "out"))
	s.awaitNoFolder(r.Cluster, r.Job)

	// The task dies with its worker, and the job takes no notice.
	out := s.submit(s.pool, oneStep(onNodes(`ray.wait([on(0, sh, "head -c 1073741824 /dev/zero >out")])`,
		fmt.Sprintf("sh(%q)", l.wait("killed"))))+indent(4, plainOut))
	r = killWhen(out, headOf, "jobs/*/arriving-*/*")
	l.open("killed")
	assert.Contains(t, s.awaitEnd(out, wfv1.WorkflowError)[0].Message, "was lost while it may have had files that it had not sent")
	assert.Empty(t, s.storedKeys(out))
	s.awaitNoFolder(r.Cluster, r.Job)
}

func TestSoakTwoGiBReachATaskOnAWorkerAndComeBack(t *testing.T) {
	s := alone(t)
	s.releasePool()
	here, hash := t.TempDir(), sha256.New()
	const size = 2 << 30
	file, err := os.Create(filepath.Join(here, "data"))
	require.NoError(t, err)
	s.put("data", io.TeeReader(mixedBytes(size), io.MultiWriter(file, hash)), size)
	require.NoError(t, file.Close())
	job := onNodes(`ray.get(on(0, shutil.copy, "data", "out"))`)
	hashOf := func(contents io.Reader) []byte {
		hash := sha256.New()
		_, err := io.Copy(hash, contents)
		require.NoError(t, err)
		return hash.Sum(nil)
	}

	wf := s.submit(s.pool, oneStep(job)+indent(4, plainOut, "inputs: {artifacts: [{name: data, path: data, s3: {key: $POOL/data}}]}"))
	s.awaitMessage(wf, " of 2.0 GiB)")
	assert.Equal(t, hash.Sum(nil), hashOf(s.openStored(s.awaitEnd(wf, wfv1.WorkflowSucceeded)[0], "out")))
	s.removeStored(wf)

	// script gives rayshare a terminal.
	const local = "\nruntimeEnv: {working_dir: .}\nfiles: {outputs: [out]}"
	require.NoError(t, os.WriteFile(filepath.Join(here, "step.yaml"), []byte(job+local), 0o600))
	command := exec.CommandContext(t.Context(), "script", "-qec",
		"stty cols 100; rayshare run -f step.yaml --label "+sharing.PoolLabel+"="+s.pool, "/dev/null")
	command.Dir, command.Env = here, append(os.Environ(), "TERM=xterm")
	shown, _ := s.finish(command, 0)
	assert.Regexp(t, `(?s)\[=+ +\] sending the code: .* of 2.0 GiB.*\[=+ +\] fetching the outputs: `, shown)
	back, err := os.Open(filepath.Join(here, "out"))
	require.NoError(t, err)
	assert.Equal(t, hash.Sum(nil), hashOf(back))
	// The lab's nodes share this disk.
	require.NoError(t, errors.Join(back.Close(), os.Remove(back.Name()), os.Remove(file.Name())))

	s.awaitSuccess(s.taskRun(s.pool, `
spec:
  workspaces: [{name: source, emptyDir: {}}]
  taskSpec:
    workspaces: [{name: source}]
    stepTemplate: {workingDir: $(workspaces.source.path)}
    steps:
    - {name: make, image: "lab.local/busybox:1", script: "seq 100000 >data && truncate -s 2147483648 data && seq 9 >>data"}
    - name: ray
      ref: {name: rayshare}
      computeResources: {limits: {memory: 128Mi}}
      params:
      - {name: directory, value: $(workspaces.source.path)}
      - name: step
        value: |
`+indent(10, job+local)+`    - {name: check, image: "lab.local/busybox:1", script: "cmp data out"}`))
}
