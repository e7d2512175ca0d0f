package executor

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/inspect"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/agent"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/submitter"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

func (w *world) entryOf(job ray.Submission) agent.Entry {
	var environment struct{ Rayshare node.Hook }
	require.NoError(w, json.Unmarshal(job.RuntimeEnv, &environment))
	return agent.Entry{Hook: environment.Rayshare, Process: os.Getpid(), Here: w.TempDir()}
}

// enter plays Ray's plugin on the head.
func (w *world) enter(job ray.Submission) agent.Outfit {
	outfit, err := w.ray.Head.Enter(w.Context(), w.entryOf(job))
	require.NoError(w, err)
	return outfit
}

func (w *world) awaitReleased(step engine.Step) {
	require.EventuallyWithT(w, func(c *assert.CollectT) {
		assert.ErrorContains(c, w.ray.NodeAgent().Pass(w.Context(), jobID(step), nil), "is over")
	}, time.Minute, 10*time.Millisecond)
}

func TestFolderAndVariablesLastAsLongAsTheStep(t *testing.T) {
	w := newWorld(t)
	step := w.running("a", anyJob+"env: [{name: WORD, value: hunter2}]")
	outfit := w.enter(w.ray.Accepted()[0])
	assert.Equal(t, "hunter2", string(outfit.Variables["WORD"]))
	assert.JSONEq(t, `{"rayshare": {`+w.hook(step)+`}}`, string(w.ray.Accepted()[0].RuntimeEnv), "all other fields stay the user's")
	w.ray.Exit(jobID(step), 0)
	w.expect(step, engine.Succeeded, "")
	w.awaitReleased(step)
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.NoDirExists(c, filepath.Dir(outfit.Folder))
	}, time.Minute, 10*time.Millisecond)
}

// denyFolder returns once the head knows that a process of the step's job has got none.
func (w *world) denyFolder(step engine.Step, entry agent.Entry) {
	entry.Downloaded, entry.Here = "s3://bucket/code.zip", filepath.Join(w.TempDir(), "gone")
	_, err := w.ray.Head.Enter(w.Context(), entry)
	require.Error(w, err)
	require.EventuallyWithT(w, func(c *assert.CollectT) {
		status, _ := w.ray.NodeAgent().Status(w.Context(), jobID(step))
		assert.NotEmpty(c, status.Fault)
	}, time.Minute, 10*time.Millisecond)
}

func TestJobThatGetsNoFolderIsStoppedAndNamesTheNode(t *testing.T) {
	w := newWorld(t)
	step := w.running("a", anyJob)
	w.denyFolder(step, w.entryOf(w.ray.Accepted()[0]))
	w.clock.Step(5 * time.Second)
	w.expect(step, engine.Running, "stopping job")
	w.expect(step, engine.Error, "got no folder on pod head")
}

func TestNodesFaultThatComesToLightAfterAFailureMakesItAnError(t *testing.T) {
	w := newWorld(t)
	step := w.storing(1)
	w.denyFolder(step, agent.Entry{Hook: node.Hook{Job: jobID(step), Plain: true}})
	w.addMover(step, "mover", reported(`"problem": "the outputs cannot be sealed"`))
	assert.Regexp(t, "got no folder on pod head.*\nAlso, .*exit code 1", w.expect(step, engine.Error, "").Message)
}

func TestFilesThatMoveCountAgainstNoTimeoutAndSayHowFar(t *testing.T) {
	w := newWorld(t)
	step := w.step("a", anyJob)
	step.Source.Artifacts = &artifact.Set{Inputs: []artifact.Artifact{{Name: "data", Path: "data", Location: json.RawMessage("{}")}}}
	w.addMover(w.bind(step), "mover", corev1.PodStatus{Phase: corev1.PodRunning})
	for _, done := range []int64{1, 2, 3} {
		progress := node.Progress{What: "loading input artifact data", Done: done << 30, Total: 4 << 30}
		require.NoError(t, w.ray.NodeAgent().Call(t.Context(), http.MethodPut, "/jobs/"+jobID(step)+"/progress", progress, nil))
		assert.Equal(t, progress, w.expect(step, engine.Pending, "("+progress.String()+")").Progress)
		w.clock.Step(10 * time.Minute)
	}
	w.expect(step, engine.Pending, "data: 3.0 GiB of 4.0 GiB")
	w.clock.Step(10 * time.Minute)
	w.expect(step, engine.Error, "startTimeout")
}

func TestClusterOfAnEarlierReleaseIsReplacedAndItsRunningStepGoesOn(t *testing.T) {
	w := newWorld(t)
	old := w.withArtifacts(anyJob)
	w.ray.Run(jobID(old), "")
	cluster, stored := w.cluster(), w.record(old).Stored
	delete(cluster.Annotations, "rayshare.dev/node-agent")
	require.NoError(t, testenv.API.Update(t.Context(), cluster))
	const order = `{"version": 2}`
	stored.Data[submitter.SubmissionFile] = order
	stored.Data[record.DataKey] = strings.NewReplacer(`"version":3`, `"version":2`, `"nodeAgent":true,`,
		"").Replace(stored.Data[record.DataKey])
	require.NoError(t, testenv.API.Update(t.Context(), stored))
	w.restart()

	next := w.bind(w.step("next", anyJob))
	assert.NotEqual(t, cluster.Name, w.record(next).Cluster.Name)
	w.ray.Exit(jobID(old), 0)
	w.expect(old, engine.Running, "to store the artifacts")
	assert.JSONEq(t, order, w.record(old).Stored.Data[submitter.SubmissionFile], "its submitter reads no other")
	w.addMover(old, "mover", reported(`"outputs": [1, 2]`))
	assert.Len(t, w.expect(old, engine.Succeeded, cluster.Name).Outputs.Artifacts, 1)
}

func TestNodeAgentsPullSecretHidesNoneOfTheAccounts(t *testing.T) {
	w := newWorld(t)
	require.NoError(t, testenv.API.Create(t.Context(),
		&corev1.ServiceAccount{ObjectMeta: w.meta("default"), ImagePullSecrets: []corev1.LocalObjectReference{{Name: "theirs"}}}))
	w.options.Image.PullSecrets = []string{"ours"}
	w.restart()
	w.expect(w.step("a", anyJob+"cluster: {workers: [{imagePullSecrets: [{name: own}]}]}"), engine.Pending, "")
	spec := w.cluster().Spec
	assert.Equal(t, []corev1.LocalObjectReference{{Name: "theirs"}, {Name: "ours"}}, spec.HeadGroupSpec.Template.Spec.ImagePullSecrets)
	assert.Equal(t, []corev1.LocalObjectReference{{Name: "own"}, {Name: "ours"}}, spec.WorkerGroupSpecs[0].Template.Spec.ImagePullSecrets)
	assert.Equal(t, "rayshare:test", spec.WorkerGroupSpecs[0].Template.Spec.InitContainers[0].Image)
}

func TestExistingClusterTakesFilesAndVariablesOnlyWithThePatch(t *testing.T) {
	w := newWorld(t)
	cluster := &rayv1.RayCluster{ObjectMeta: w.meta("standing")}
	cluster.Spec.HeadGroupSpec.Template.Spec.Containers = []corev1.Container{{Name: "ray", Image: "ray", Args: []string{"echo", "hello"}}}
	require.NoError(t, testenv.API.Create(t.Context(), cluster))
	testenv.MakeReady(t, cluster)
	const there = "cluster: {existing: standing}\n"
	w.expect(w.step("refused", there+anyJob+"env: [{name: A, value: b}]"), engine.Failed,
		"env: needs rayshare's node agent, which cluster standing lacks; its owner can add it with the patch that this prints: "+
			"rayshare node-agent -n "+w.run.Namespace+" standing")
	w.expect(w.localStep("code", there+"python: pass\nruntimeEnv: {working_dir: "+t.TempDir()+"}"), engine.Pending, "waiting for Ray to start")
	assert.Len(t, w.ray.Uploads(), 2)
	assert.NotContains(t, string(w.ray.Accepted()[0].RuntimeEnv), "rayshare\"")

	plain := w.step("plain", there+`entrypoint: echo "$HOME"`)
	w.expect(plain, engine.Pending, "waiting for Ray to start")
	assert.Equal(t, "export RAYSHARE_STEP="+w.record(plain).StepKey+" RAYSHARE_ATTEMPT=0; "+
		"export RAYSHARE_OUTPUTS=/tmp/ray/session_latest/logs/"+jobID(plain)+`-outputs.json; echo "$HOME"`,
		w.ray.Accepted()[1].Entrypoint)
	assert.Empty(t, w.ray.Accepted()[1].RuntimeEnv)

	patch, err := inspect.NodeAgentPatch(t.Context(), w.options, w.run.Namespace, "standing")
	require.NoError(t, err)
	patch, err = yaml.YAMLToJSON(patch)
	require.NoError(t, err)
	require.NoError(t, testenv.API.Patch(t.Context(), cluster, client.RawPatch(types.JSONPatchType, patch)))
	require.True(t, raycluster.HasNodeAgent(cluster))
	assert.False(t, sharing.Managed(cluster))
	w.expect(w.step("taken", there+anyJob+"env: [{name: A, value: b}]"), engine.Pending, "waiting for Ray to start")
	assert.Equal(t, "b", string(w.enter(w.ray.Accepted()[2]).Variables["A"]))
	_, err = inspect.NodeAgentPatch(t.Context(), w.options, w.run.Namespace, "standing")
	assert.ErrorContains(t, err, "already")
}
