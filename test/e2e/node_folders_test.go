//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/rand"
)

func (s *scenario) folderWith(files map[string]string) string {
	folder := s.TempDir()
	for name, text := range files {
		require.NoError(s, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o750))
		require.NoError(s, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	}
	return folder
}

// trainScript is in the image's working directory. The items of a loop all write before any reads back.
const trainScript = `
import os, ray, sys, tempfile, time
from lib import NAME
item, scratch = sys.argv[1], os.path.join(tempfile.gettempdir(), "scratch")
def write():
    assert open("conf/base.yaml").read() == "base\n" and os.getuid() == 4321 and NAME == "lib"
    for name in "conf/run.yaml", "conf/base.yaml", "tmp.csv", scratch:
        open(name, "w").write(item)
def check():
    assert {open(name).read() for name in ("conf/run.yaml", "conf/base.yaml", "tmp.csv", scratch)} == {item}
task = lambda function: ray.get(ray.remote(num_cpus=0.1)(function).remote())
write(), task(write)
open("/tmp/written-" + item, "w")
while not all(os.path.exists("/tmp/written-" + other) for other in "012"):
    time.sleep(0.1)
check(), task(check)
`

// The head has a command that KubeRay adds to, and the worker one that starts Ray itself. Both fill /app, as an image would.
const ownSpec = `cluster:
  spec:
    headGroupSpec:
      rayStartParams: {num-cpus: "0", object-store-memory: "100000000"}
      template:
        spec:
          securityContext: &user {runAsUser: 4321, runAsNonRoot: true}
          volumes: &volumes [{name: tmp, emptyDir: {}}, {name: app, emptyDir: {}}, {name: code, configMap: {name: $POOL}}]
          containers:
          - command: [sh /code/fill && export PYTHONPATH=/elsewhere]
` + inApp + `          - {name: sidecar, image: "lab.local/busybox:1", command: [sleep, "9999"]}
    workerGroupSpecs:
    - groupName: cpu
      replicas: 1
      minReplicas: 1
      maxReplicas: 1
      rayStartParams: {num-cpus: "2", object-store-memory: "100000000"}
      template:
        metadata: {annotations: {ray.io/overwrite-container-cmd: "true"}}
        spec:
          securityContext: *user
          volumes: *volumes
          containers:
          - command: [bash, -c]
            args: ["sh /code/fill; export PYTHONPATH=/elsewhere; $KUBERAY_GEN_RAY_START_CMD"]
` + inApp

const inApp = `            name: ray
            image: $IMAGE
            workingDir: /app
            securityContext: {readOnlyRootFilesystem: true}
            resources: {requests: {cpu: 50m, memory: 256Mi}, limits: {memory: 4Gi}}
            env: [{name: HOME, value: /tmp}]
            volumeMounts: [{name: tmp, mountPath: /tmp}, {name: app, mountPath: /app}, {name: code, mountPath: /code}]
`

func TestItemsOfALoopFindTheImagesFilesAndWriteTheirOwn(t *testing.T) {
	s := parallel(t)
	s.releasePool()
	s.create("metadata: {name: $POOL}\ndata:\n  fill: mkdir lib conf; cp /code/train.py .; echo base >conf/base.yaml; "+
		"echo 'NAME = \"lib\"' >lib/__init__.py\n  train.py: |"+
		indent(4, trainScript), &corev1.ConfigMap{})
	wf := s.submit(s.pool, `
spec:
  templates:
  - {name: main, steps: [[{name: item, template: item, withSequence: {count: 3}, arguments: {parameters: [{name: item, value: "{{item}}"}]}}]]}
  - name: item
    inputs: {parameters: [{name: item}]}
    plugin:
      rayshare:
`+indent(8, "entrypoint: python train.py {{inputs.parameters.item}}", "submitter: {mode: inline}", ownSpec))
	require.Len(t, s.awaitEnd(wf, wfv1.WorkflowSucceeded), 3)
	cluster := s.clustersUsed(wf)[0]
	for _, node := range []victim{headOf(cluster), workerOf(cluster)} {
		assert.Equal(t, "/app/conf/base.yaml\n/app/lib/__init__.py\n/app/train.py\nbase\n",
			s.shellOn(node, "find /app -type f | sort; cat /app/conf/base.yaml"))
	}
}

func TestSecretLeavesWorkingDirAndModulesToTheJobsOwnCode(t *testing.T) {
	s := parallel(t)
	s.secret("a", "hunter2")
	command := s.terminal(commonPool, `entrypoint: python main.py
envFrom: [{secretRef: {name: $POOL-a}}]
runtimeEnv: {working_dir: .}
files: {outputs: [out]}`)
	command.Dir = s.folderWith(map[string]string{"vendor/helper/__init__.py": "", "main.py": `
import os, ray
open("made", "w").write("by the driver")
ray.init(runtime_env={"working_dir": ".", "py_modules": ["vendor/helper"], "env_vars": {"A": "job"}})
@ray.remote(num_cpus=0.1)
def task(name):
    import helper
    os.makedirs(os.path.dirname(name), exist_ok=True)
    open(name, "w").write(" ".join([os.environ["TOKEN"], os.environ["A"], open("made").read()]))
ray.get([task.remote(os.path.abspath("out/plain")), task.options(runtime_env={"env_vars": {"A": "task"}}).remote("out/own")])
`})
	s.finish(command, 0)
	for name, want := range map[string]string{"plain": "hunter2 job by the driver", "own": "hunter2 task by the driver"} {
		text, err := os.ReadFile(filepath.Join(command.Dir, "out", name))
		require.NoError(t, err)
		assert.Equal(t, want, string(text))
	}
}

func TestPipFindsTheJobsCodeAndItsPythonHasTheVariables(t *testing.T) {
	s := parallel(t)
	command := s.terminal(commonPool, `python: |
  import os, ray, sys
  see = lambda: (os.environ["WORD"], "virtualenv" in sys.executable, os.path.exists("requirements.txt"))
  print("saw", {see(), ray.get(ray.remote(num_cpus=0.1)(see).remote())})
env: [{name: WORD, value: here}]
runtimeEnv: {working_dir: ., pip: ["-r ${RAY_RUNTIME_ENV_CREATE_WORKING_DIR}/requirements.txt"]}`)
	command.Dir = s.folderWith(map[string]string{"requirements.txt": "--no-index\npyyaml\n"})
	log, _ := s.finish(command, 0)
	assert.Contains(t, log, "saw {('here', True, True)}\n")
}

func TestDetachedActorKeepsItsFolderAndSecretUntilItEnds(t *testing.T) {
	s := parallel(t)
	token := "t" + rand.String(20)
	s.secret("a", token)
	l := s.ledger()
	step := func(name string, lines ...string) string {
		return "  - name: " + name + "\n    plugin:\n      rayshare:\n" + indent(8, lines...)
	}
	wf := s.submit(commonPool,
		"spec:\n  templates:\n  - {name: main, steps: [[{name: load, template: load}], [{name: ask, template: ask}]]}\n"+
			step("load", "envFrom: [{secretRef: {name: $POOL-a}}]",
				onNodes(`see = lambda: (len(os.environ["TOKEN"]), os.getcwd() == os.environ["RAYSHARE_JOB_DIR"], os.path.exists("model"))
class Model:
    def load(self):
        write("model", "weights")
    def ask(self):
        return ray.get(ray.remote(see).options(num_cpus=0.1, runtime_env={"env_vars": {"NEW": "process"}}).remote())
actor = ray.remote(Model).options(name="$POOL", lifetime="detached", num_cpus=0.1).remote()
ray.get(actor.load.remote())`))+
			step("ask", onNodes(fmt.Sprintf("sh(%q)", l.write("ran")+" && "+l.wait("looked")), `actor = ray.get_actor("$POOL")
assert ray.get(actor.ask.remote()) == (21, True, True) and "TOKEN" not in os.environ
ray.kill(actor)`)))
	s.eventually("the second step runs", func(c *assert.CollectT) { assert.NotEmpty(c, l.lines()) })
	records := s.records(wf)
	for _, node := range []victim{headOf(records[0].Cluster), workerOf(records[0].Cluster)} {
		assert.Empty(t, s.filesWith(token, node, "/var/lib/rayshare /tmp"), "no disk has the Secret")
		// No folder goes for having been quiet.
		s.shellOn(node, "find /var/lib/rayshare/jobs/"+records[0].Job+" /var/lib/rayshare/jobs/"+records[1].Job+" -maxdepth 1 -type d -exec "+
			"touch -t 200001010000 {} + 2>/dev/null; true")
	}
	// The node agent has looked at the first job by the time it removes a later one.
	later := s.succeeds(argoInline(s, commonPool, onNodes("ray.get(on(0, os.getcwd))")))
	s.awaitNoFolder(later.Cluster, later.Job)
	l.open("looked")
	s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	for _, r := range records {
		s.awaitNoFolder(r.Cluster, r.Job)
	}
}

func TestExistingClusterGetsTheNodeAgentFromThePrintedPatch(t *testing.T) {
	s := parallel(t)
	var cluster rayv1.RayCluster
	s.create(`metadata: {name: $POOL}
spec:
  headGroupSpec:
    rayStartParams: {num-cpus: "2", object-store-memory: "100000000"}
    template: {spec: {terminationGracePeriodSeconds: 1, containers: [{name: ray, image: "$IMAGE", resources: {requests: {cpu: 50m, memory: 256Mi}, limits: {memory: 4Gi}}}]}}`, &cluster)
	const step = "entrypoint: echo got $WORD in $RAYSHARE_JOB_DIR\nenv: [{name: WORD, value: it}]\ncluster: {existing: $POOL}"
	_, said := s.finish(s.terminal("", step), 1)
	assert.Contains(t, said, "rayshare node-agent -n "+s.namespace+" "+cluster.Name)

	patch := s.run("rayshare", "node-agent", cluster.Name)
	folder := s.folderWith(map[string]string{"node-agent.yaml": patch})
	for _, line := range regexp.MustCompile(`(?m)^#   (kubectl .*)`).FindAllStringSubmatch(patch, -1) {
		s.program("bash", "-c", "cd "+folder+" && "+line[1])
	}
	log, _ := s.finish(s.terminal("", step), 0)
	assert.Contains(t, log, "got it in /var/lib/rayshare/jobs/")
}

// podmanStandIn starts the command with nothing but the variables and the folder that it is told of. The lab has no podman.
const podmanStandIn = `#!/bin/bash
variables=() folder=/
shift
while [[ $1 != team/other ]]; do
  case $1 in
    --env) shift; [[ $1 == *=* ]] && variables+=("$1") || variables+=("$1=${!1}") ;;
    -w) shift; folder=$1 ;;
    -v) shift; [[ $1 == *:/shared:Z ]] && shared=${1%%:*} ;;
  esac
  shift
done
shift
[[ $1 == python ]] && shift
cd "$folder" && exec env -i PATH="$PATH" IN_IMAGE=yes "${variables[@]}" python "${@//\/shared/$shared}"
`

func TestSoakJobInAnotherImageHasItsFolderAndVariables(t *testing.T) {
	s := parallel(t)
	s.create("metadata: {name: $POOL}\ndata:\n  podman: |\n"+indent(4, podmanStandIn), &corev1.ConfigMap{})
	log, _ := s.finish(s.terminal("", `python: |
  import os, ray
  see = lambda: (os.environ["IN_IMAGE"], os.environ["WORD"], os.getcwd() == os.environ["RAYSHARE_JOB_DIR"])
  print("saw", {see(), ray.get(ray.remote(see).remote())})
env: [{name: WORD, value: here}]
runtimeEnv: {image_uri: team/other}
cluster:
  workers: []
  head: {rayStartParams: {num-cpus: "2"}}
  volumes: [{name: podman, configMap: {name: $POOL, defaultMode: 0755}}]
  volumeMounts: [{name: podman, mountPath: /bin/podman, subPath: podman}]`), 0)
	assert.Contains(t, log, "saw {('yes', 'here', True)}\n")
}

// With -s and -E, and without $RAYSHARE_JOB_DIR, Python leaves the node agent's shortcut out, and Ray's own script does the work.
func TestShortcutStartsAProcessAsRayDoesWithoutImportingIt(t *testing.T) {
	parallel(t).print(`python: |
  import json, os, ray, subprocess, sys
  del os.environ["RAYSHARE_JOB_DIR"]
  context = {"command_prefix": ["rayshare_start=1 &&", "cd", "/usr", "&&"], "py_executable": sys.executable + " -S",
             "env_vars": {"A": "$HOME ${HOME} ${UNSET} $UNSET ${unset} 'q'", "B": "$A"}}
  show = "import os, sys; print(sys.argv, os.getcwd(), os.environ['A'], os.environ['B'])"
  def start(*flags):
      return subprocess.run([sys.executable, "-X", "importtime", *flags, os.path.dirname(ray.__file__) + "/_private/workers/setup_worker.py", "-c", show, "a b", "--x=$y",
                             "--serialized-runtime-env-context=" + json.dumps(context), "--language=PYTHON", ""], capture_output=True, text=True, check=True)
  ours, rays = start(), start("-s", "-E")
  assert ours.stdout == rays.stdout and "/usr" in ours.stdout, (ours.stdout, rays.stdout)
  assert "ray._raylet" in rays.stderr and "ray._raylet" not in ours.stderr`)
}
