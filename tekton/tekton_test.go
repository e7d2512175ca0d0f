package tekton

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/server"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/ray/raytest"
	"github.com/rayshare/rayshare/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Ray, testenv.Tekton) }

// fixture is a PipelineRun with one TaskRun, whose pod has the StepAction as its step "train".
type fixture struct {
	*testing.T
	pipelineRun *pipelinev1.PipelineRun
	taskRun     *pipelinev1.TaskRun
	pod         *corev1.Pod
	root        string
	action      Action
}

func newFixture(t *testing.T, entrypoint string) *fixture {
	t.Parallel()
	f := &fixture{T: t, root: t.TempDir()}
	f.action = Action{OutputsPath: filepath.Join(f.root, "steps/step-train/results/outputs"), ResultsLimit: DefaultResultsLimit}
	for _, folder := range []string{"results", "steps/step-train/results", "steps/step-earlier/results"} {
		require.NoError(t, os.MkdirAll(filepath.Join(f.root, folder), 0o750))
	}
	namespace := testenv.Namespace(t)
	create := func(object client.Object, name string, owner client.Object, ownerKind string) {
		object.SetNamespace(namespace)
		object.SetName(name)
		object.SetLabels(map[string]string{"of": name})
		if owner != nil {
			object.SetOwnerReferences([]metav1.OwnerReference{*metav1.NewControllerRef(owner, pipelinev1.SchemeGroupVersion.WithKind(ownerKind))})
		}
		require.NoError(t, testenv.API.Create(t.Context(), object))
	}
	f.pipelineRun, f.taskRun = &pipelinev1.PipelineRun{}, &pipelinev1.TaskRun{}
	f.pod = &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{
		{Name: "step-train", Image: "any", Args: []string{"run", "--step-action=" + f.action.OutputsPath},
			Env: []corev1.EnvVar{{Name: entrypointVariable, Value: entrypoint}}},
		{Name: "sidecar-rayshare", Image: "rayshare:7", Args: []string{"plugin"}},
	}}}
	create(f.pipelineRun, "pipeline", nil, "")
	create(f.taskRun, "task", f.pipelineRun, pipelineRunKind)
	create(f.pod, "task-pod", f.taskRun, taskRunKind)
	return f
}

func (f *fixture) task() *Task {
	task, err := Identify(f.Context(), testenv.API, client.ObjectKeyFromObject(f.pod))
	require.NoError(f, err)
	return task
}

func (f *fixture) step() engine.Step {
	step, err := f.action.Step(f.task())
	require.NoError(f, err)
	return step
}

func (f *fixture) setStatus(change func(*pipelinev1.TaskRunStatus)) {
	change(&f.taskRun.Status)
	require.NoError(f, testenv.API.Status().Update(f.Context(), f.taskRun))
}

func TestStepIsReadAsWrittenWithEarlierResultsFilledIn(t *testing.T) {
	f := newFixture(t, "echo $$ $(HOME) $(steps.earlier.results.object.key) $(steps.earlier.results.list[1]) $(steps.earlier.results.list)")
	for name, text := range map[string]string{"object": `{"key": "a"}`, "list": `["b","c"]`} {
		require.NoError(t, os.WriteFile(filepath.Join(f.root, "steps/step-earlier/results", name), []byte(text), 0o600))
	}
	f.action.Results = []string{"a, b", "c"}
	step := f.step()
	assert.Equal(t, []string{"a", "b", "c"}, step.RequiredOutputs)
	assert.Equal(t, `echo $$ $(HOME) a c ["b","c"]`, step.Source.Entrypoint)
	assert.Equal(t, map[string]string{"of": "pipeline"}, step.RunLabels)
	assert.Equal(t, f.pipelineRun.UID, f.task().Run.UID)
}

func TestPodOfAnEarlierAttemptStartsNothing(t *testing.T) {
	f := newFixture(t, "x")
	first := f.step()
	retry := func(pod string) {
		f.setStatus(func(status *pipelinev1.TaskRunStatus) {
			status.RetriesStatus = pipelinev1.RetriesStatus{{TaskRunStatusFields: pipelinev1.TaskRunStatusFields{PodName: pod}}}
		})
	}
	retry("another-pod")
	assert.NotEqual(t, first.Holder.ID(), f.step().Holder.ID())
	assert.Empty(t, f.step().Cancel)
	retry(f.pod.Name)
	assert.Equal(t, first.Holder, f.step().Holder)
	assert.NotEmpty(t, f.step().Cancel)
}

func TestAlive(t *testing.T) {
	exit := func(container string) func(*fixture) {
		return func(f *fixture) {
			f.setStatus(func(status *pipelinev1.TaskRunStatus) {
				status.Steps = []pipelinev1.StepState{{Container: container,
					ContainerState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}}}
			})
		}
	}
	for name, tc := range map[string]struct {
		change func(*fixture)
		alive  bool
	}{
		"another step has exited": {exit("step-earlier"), true},
		"its container is killed": {exit("step-train"), false},
		"retried": {func(f *fixture) {
			f.setStatus(func(status *pipelinev1.TaskRunStatus) { status.RetriesStatus = make(pipelinev1.RetriesStatus, 1) })
		}, false},
		"cancelled": {func(f *fixture) {
			f.taskRun.Spec.Status = pipelinev1.TaskRunSpecStatusCancelled
			require.NoError(f, testenv.API.Update(f.Context(), f.taskRun))
		}, false},
		"only the finalizer holds the PipelineRun": {func(f *fixture) {
			require.NoError(f, kube.Edit(f.Context(), testenv.API, f.pipelineRun, func() bool {
				f.pipelineRun.Finalizers = []string{engine.Finalizer}
				return true
			}))
			require.NoError(f, testenv.API.Delete(f.Context(), f.pipelineRun))
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "x")
			holder := f.step().Holder
			tc.change(f)
			alive, err := Engine{}.Alive(t.Context(), testenv.API, f.pod.Namespace, holder)
			require.NoError(t, err)
			assert.Equal(t, tc.alive, alive)
		})
	}
}

func TestResults(t *testing.T) {
	large := `{"n":7,"blob":"` + strings.Repeat("x", DefaultResultsLimit) + `"}`
	for name, tc := range map[string]struct {
		object, listed string
		phase          engine.Phase
		message        string
		files          []string
	}{
		"all fit":             {`{"n":7}`, "n", engine.Succeeded, "^$", []string{"n", "exit-code", "outputs"}},
		"only the listed fit": {large, "n", engine.Succeeded, "is left out", []string{"n", "exit-code"}},
		"too large":           {large, "", engine.Failed, "Tekton has room for", []string{"exit-code"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "x")
			f.action.Results = []string{tc.listed}
			status, err := f.action.WriteResults(engine.Status{Phase: engine.Succeeded, Outputs: engine.Outputs{
				Object: []byte(tc.object), BuiltIn: map[string]string{engine.OutputExitCode: "0"},
			}})
			require.NoError(t, err)
			assert.Equal(t, tc.phase, status.Phase)
			assert.Regexp(t, tc.message, status.Message)
			if status.Phase != engine.Succeeded {
				tc.files = append(tc.files, "ray-error")
			}
			assert.ElementsMatch(t, tc.files, f.written())
		})
	}
}

func TestListedResultMustBeDeclared(t *testing.T) {
	f := newFixture(t, "x")
	f.setStatus(func(status *pipelinev1.TaskRunStatus) {
		status.TaskSpec = &pipelinev1.TaskSpec{Results: []pipelinev1.TaskResult{{Name: "loss"}}}
	})
	require.NoError(t, Action{Results: []string{"loss"}}.Check(f.task()))
	require.ErrorContains(t, Action{Results: []string{"los"}}.Check(f.task()), `declares no result "los"`)
	require.ErrorContains(t, Action{Results: []string{"../loss"}}.Check(f.task()), "cannot be the name")
}

func TestSidecarRunsANamedStepOnceAndStopsItWithTheTask(t *testing.T) {
	f := newFixture(t, "x")
	dashboard := raytest.Start(t)
	assert.Equal(t, "rayshare:7", ownImage(f.pod).Name)
	sidecar, err := StartSidecar(t.Context(), testenv.API.Config, f.task(), engine.Options{Client: testenv.API, Route: dashboard.Route})
	require.NoError(t, err)
	call := server.Call{Name: "a",
		Step: []byte(`{"entrypoint": "x", "cluster": {"image": "rayproject/ray:2.54.0"}, "submitter": {"mode": "inline"}}`)}
	await := func(message string) {
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			reply, err := sidecar.Execute(t.Context(), call)
			require.NoError(c, err)
			assert.Contains(c, reply.Node.Message, message)
			assert.NotNil(c, reply.Requeue)
		}, testenv.Patience, testenv.Tick)
	}
	await("waiting for KubeRay")
	testenv.MakeReady(t, &testenv.Clusters(t, f.pod.Namespace)[0])
	await("waiting for Ray")
	job := dashboard.Accepted()[0].ID
	dashboard.Run(job, "")
	await("is running")

	for _, bad := range []server.Call{{Step: call.Step}, {Name: "a", Step: []byte(`{"entrypoint": "y"}`)}} {
		_, err = sidecar.Execute(t.Context(), bad)
		require.ErrorIs(t, err, server.ErrBadCall)
	}
	require.NoError(t, sidecar.Stop(t.Context()))
	assert.Equal(t, ray.Stopped, dashboard.Status(job))
	assert.Len(t, dashboard.Accepted(), 1)
}
