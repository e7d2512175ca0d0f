//go:build e2e

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

func TestEntrypointArrivesByteForByte(t *testing.T) {
	// The kubelet would turn $$ into $, and expand the last word.
	const entrypoint = `cd $RAYSHARE_JOB_DIR; mkdir app; echo 'import sys; print(sys.argv[1:])' >app/a$$.py; ` +
		`cd app && python a$$.py "x y" '$HOME' '$(RAYSHARE_POD)' | tee out; echo $? $$ $(hostname)`
	forEach(t, everyFrontEnd, func(s *scenario, start frontEnd) {
		r := s.succeeds(start(s, commonPool, "entrypoint: |-\n  "+entrypoint))
		var listed struct{ Entrypoint string }
		s.answered("Ray lists the job", func() error { return s.askRay(r.Cluster, "/api/jobs/"+r.Job, &listed) })
		assert.Equal(s, `: "${RAYSHARE_JOB_DIR:?the node agent did not start this job}"; export RAYSHARE_OUTPUTS=/tmp/ray/session_latest/logs/`+r.Job+"-outputs.json; "+entrypoint, listed.Entrypoint)
		assert.Contains(s, r.Log, "['x y', '$HOME', '$(RAYSHARE_POD)']\n")
		assert.Regexp(s, `(?m)^0 \d+ `+r.Cluster.Name+"-head", r.Log)
	})
}

func TestPythonOnAWorkerSeesItsVariablesAndReturnsOutputs(t *testing.T) {
	forEach(t, everyFrontEnd, func(s *scenario, start frontEnd) {
		r := s.succeeds(start(s, commonPool, `driver: {cpus: "0.1"}
runtimeEnv:
  env_vars: {A: "1e-5", B: "007", C: "on", D: "", E: "two\nlines $$", F: 3, G: true}
python: |
  import json, os, socket
  print(socket.gethostname())
  with open(os.environ["RAYSHARE_OUTPUTS"], "w") as outputs:
      json.dump({name: os.environ[name] for name in "ABCDEFG"}, outputs)`))
		assert.JSONEq(s, `{"A": "1e-5", "B": "007", "C": "on", "D": "", "E": "two\nlines $$", "F": "3", "G": "true"}`, r.Outputs)
		assert.Contains(s, r.Log, "-cpu-worker-")
	})
}

func TestTracebackFromAWorkerShowsTheStepsLine(t *testing.T) {
	s := parallel(t)
	said := s.fails(tektonAction(s, commonPool,
		"python: |\n  import ray\n  ray.get(ray.remote(num_cpus=0.1)(\n    lambda: 1 / len([])\n  ).remote())"))
	assert.Regexp(t, `rayshare_step.py", line 3, in <lambda>\s+lambda: 1 / len\(\[\]\)`, said)
}

func TestSoakLongAndOddNames(t *testing.T) {
	s := parallel(t)
	long := func(engine string) string { return (s.pool + "." + engine + strings.Repeat("x", 63))[:63] }
	wf := s.submit(commonPool, `
metadata: {name: `+long("argo")+`}
spec:
  templates:
  - {name: main, steps: [[{name: Train, template: Train-Model, withItems: [V1.0, v1.0]}]]}
  - {name: Train-Model, plugin: {rayshare: {entrypoint: "true"}}}`)
	pipeline := s.pipelineRun(commonPool,
		"metadata: {name: "+strings.ReplaceAll(long("tekton"), ".", "-")+"}\n"+onePipelineTask(`entrypoint: "true"`))
	assert.Len(t, s.jobs(s.succeeds(wf).Cluster, wf), 2)
	s.succeeds(pipeline)
}

func TestPasswordFromASecretAppearsNowhere(t *testing.T) {
	s := parallel(t)
	password := "hunter2-" + strings.ToUpper(s.pool)
	s.create("{metadata: {name: $POOL}, stringData: {PASSWORD: "+password+"}}", &corev1.Secret{})
	step := []string{
		`entrypoint: echo "length=${#PASSWORD} $LEVEL"; test -d /scratch && exit 3`, "sharing: {idleTimeout: 1h}",
		`cluster:
  workers: []
  envFrom: [{secretRef: {name: $POOL}}]
  env: [{name: LEVEL, value: cluster}]
  volumes: [{name: scratch, emptyDir: {}}]
  head: {env: [{name: LEVEL, value: head}], volumeMounts: [{name: scratch, mountPath: /scratch}]}`,
	}
	runs := []client.Object{argoPod(s, s.pool, step...), tektonAction(s, s.pool, step...)}
	var everything []string
	for _, run := range runs {
		said := s.fails(run)
		assert.Contains(t, said, fmt.Sprintf("length=%d head", len(password)))
		assert.Contains(t, said, "exit code 3")
		everything = append(everything, said, s.run("rayshare", "logs", run.GetName()))
	}
	cluster := s.clustersUsed(runs...)[0]
	everything = append(everything,
		s.run("kubectl", "get", "rayjobs,rayclusters,configmaps,pods,workflows,taskruns,events", "--output=json"),
		s.run("kubectl", "logs", "--namespace=rayshare-system", "deployment/rayshare-controller"),
		s.run("kubectl", "exec", "service/"+cluster.Name+"-head-svc", "--", "ray", "job", "list"))
	for _, text := range everything {
		assert.NotContains(t, text, password)
	}
	s.run("rayshare", "release", cluster.Name)
}

func TestSoakFanOutExamples(t *testing.T) {
	s := parallel(t)
	wf, pipeline := s.submit(commonPool, s.example("argo/fan-out.yaml")), s.pipelineRun(commonPool, s.example("tekton/fan-out.yaml"))
	s.succeeds(wf)
	require.NotNil(t, wf.Status.Outputs)
	assert.Equal(t, []wfv1.Parameter{{Name: "total", Value: wfv1.AnyStringPtr("169")}}, wf.Status.Outputs.Parameters)
	s.succeeds(pipeline)
	require.Len(t, pipeline.Status.Results, 1)
	assert.Equal(t, "169", pipeline.Status.Results[0].Value.StringVal)
}

func TestSoakTuneExample(t *testing.T) {
	s := parallel(t)
	nodes := s.awaitEnd(s.submit(commonPool, strings.NewReplacer(
		"prewarm: true", "prewarm: true, "+withLibraries, "jobTimeout: 10m", withLibraries).Replace(s.example("argo/tune.yaml"))),
		wfv1.WorkflowSucceeded)
	var best struct{ Rate, Accuracy float64 }
	require.NoError(t, json.Unmarshal([]byte(*nodes[1].Outputs.Result), &best))
	assert.InDelta(t, 0.1, best.Rate, 0)
	assert.Greater(t, best.Accuracy, 0.95)
}

func TestReadyTaskReturnsTheObjectAndTheBuiltIns(t *testing.T) {
	s := parallel(t)
	run := s.taskRun(commonPool, oneTask(`entrypoint: printf '{"loss":0.5,"tags":["a"]}' >$RAYSHARE_OUTPUTS`))
	r := s.succeeds(run)
	assert.Equal(t, map[string]string{
		"outputs": `{"loss":0.5,"tags":["a"]}`, "exit-code": "0", "ray-job-id": r.Job, "ray-cluster": r.Cluster.Name,
		"ray-dashboard-url": "http://" + r.Cluster.Name + "-head-svc.demo.svc:8265",
	}, resultsOf(run))
}

func TestOutputsThatCannotBeHandedOnFailTheStep(t *testing.T) {
	s := parallel(t)
	large := func(size int) string {
		return fmt.Sprintf("python: |\n  import json, os\n  open(os.environ['RAYSHARE_OUTPUTS'], 'w').write(json.dumps({'a': 'x' * %d}))", size)
	}
	for run, message := range map[client.Object]string{
		argoPod(s, commonPool, "entrypoint: echo 7 >$RAYSHARE_OUTPUTS"): "is not a JSON object",
		argoInline(s, commonPool, large(300_000)):                       "is larger than 256 KiB",
		tektonAction(s, commonPool, large(5000)):                        "Tekton has room for",
		s.submit(commonPool, oneStep(`entrypoint: "true"`)+"    outputs: {parameters: [{name: loss, valueFrom: {supplied: "+
			"{}}}]}"): `declared outputs ["loss"]`,
	} {
		assert.Contains(t, s.fails(run), message)
	}
}

func TestWorkspaceIsTheJobsCode(t *testing.T) {
	s := parallel(t)
	assert.Contains(t, s.succeeds(s.taskRun(commonPool, s.example("tekton/workspace.yaml"))).Log, "my files: .gitignore main.py\n")
	assert.Contains(t, s.fails(argoPod(s, commonPool, "entrypoint: echo", "runtimeEnv: {working_dir: ./src}")),
		"runtimeEnv.working_dir: is a local path")
}

func TestTerminalUploadsLocalCodeAndReadsRequirements(t *testing.T) {
	s := parallel(t)
	folder := t.TempDir()
	for name, text := range map[string]string{
		"app/main.py":             "import sys, helpers, single; print('got', helpers.A + single.B, 'virtualenv' in sys.executable)",
		"lib/helpers/__init__.py": "A = 40", "single.py": "B = 2",
		// The lab has no network, and this package is in the image.
		"requirements.txt": "# pinned\r\n--no-index\r\npyyaml\r\n",
	} {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(folder, name)), 0o750))
		require.NoError(t, os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600))
	}
	command := s.terminal(commonPool,
		"entrypoint: python main.py\nruntimeEnv: {working_dir: app, py_modules: [lib/helpers, single.py], pip: requirements.txt}")
	command.Dir = folder
	stdout, _ := s.finish(command, 0)
	assert.Contains(t, stdout, "got 42 True\n")
}

func TestSoakConvertedRayJobGivesTheSameOutput(t *testing.T) {
	s := parallel(t)
	manifest := strings.ReplaceAll(s.example("convert/rayjob.yaml"), "lab.local/ray:2.54.0", s.defaultImage())
	var original rayv1.RayJob
	s.create(manifest, &original)
	convert := exec.CommandContext(t.Context(), "rayshare", "convert", "-")
	convert.Stdin = strings.NewReader(manifest)
	step, warnings := s.finish(convert, 0)
	assert.Contains(t, warnings, "spec.backoffLimit: is dropped")

	const result = "\nresult: 007 42\n"
	assert.Contains(t, s.succeeds(argoPod(s, "", step)).Log, result)
	s.run("kubectl", "wait", "--for=jsonpath={.status.jobDeploymentStatus}=Complete", "--timeout="+patience.String(), "rayjob/"+original.Name)
	assert.Contains(t, s.run("kubectl", "logs", "job/"+original.Name), result)
}
