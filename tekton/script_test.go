package tekton

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

// script returns a call of rayshare run in the second of three steps.
func (f *fixture) script() sharing.Holder {
	f.replacePod(corev1.PodSpec{Containers: []corev1.Container{f.stepContainer("first", nil), f.stepContainer("second", nil),
		f.stepContainer("third", nil)}})
	f.write("first.out", "")
	return f.task().Step(f.task().ScriptID(), "run", spec.Source{}).Holder
}

func (f *fixture) alive(engine engine.Engine, holder sharing.Holder) bool {
	alive, err := engine.Alive(f.Context(), testenv.API, f.pod.Namespace, holder)
	require.NoError(f, err)
	return alive
}

func TestCallInAScriptEndsWithItsContainer(t *testing.T) {
	f := newFixture(t, "x")
	holder := f.script()
	assert.NotEqual(t, holder.Step, f.task().ScriptID(), "each call is a job of its own")
	for _, container := range []string{"step-first", "step-second"} {
		assert.True(t, f.alive(Engine{}, holder))
		f.setStatus(func(status *pipelinev1.TaskRunStatus) {
			status.Steps = append(status.Steps, pipelinev1.StepState{
				Container: container, ContainerState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}},
			})
		})
	}
	assert.False(t, f.alive(Engine{}, holder))
}

func TestCallInAScriptEndsWhenItsPodIsReplaced(t *testing.T) {
	f := newFixture(t, "x")
	earlier, later := f.script(), f.script()
	assert.False(t, f.alive(f.task().Engine(), earlier))
	assert.True(t, f.alive(f.task().Engine(), later))
	assert.True(t, f.alive(f.task().Engine(), f.task().Step("sidecar/a/b", "a/b", spec.Source{}).Holder))
}
