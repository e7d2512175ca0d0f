package executor

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/testenv"
)

// stillHeldAfter makes one janitor look at the run, and returns whether the finalizer is still there.
func (w *world) stillHeldAfter(j *janitor.Janitor, kind engine.RunKind) bool {
	key := client.ObjectKeyFromObject(w.object)
	require.NoError(w, testenv.API.Get(w.Context(), key, w.object))
	w.Log(j.ReconcileRun(w.Context(), kind, w.object))
	after := w.object.DeepCopy()
	after.Finalizers = nil
	require.NoError(w, client.IgnoreNotFound(testenv.API.Get(w.Context(), key, after)))
	return len(after.Finalizers) > 0
}

func TestFinalizerComesOffAfterAMinuteOfTrying(t *testing.T) {
	w := newWorld(t)
	step := w.running("a", anyJob)
	w.ray.Refuse("/", http.StatusBadGateway)
	w.finishRun(step)
	w.clock.Step(time.Hour)

	j, kind := w.janitor(), w.engine.Kinds()[0]
	require.True(t, w.stillHeldAfter(j, kind), "the hour without a controller does not count")
	w.clock.Step(record.StopTimeout - time.Second)
	assert.True(t, w.stillHeldAfter(j, kind))
	w.clock.Step(time.Second)
	assert.False(t, w.stillHeldAfter(j, kind))
	assert.True(t, w.holds(step), "the lock leads the sweep to the job")
}

func TestRunThatHasJustFinishedIsCleanedUpButNotWrittenTo(t *testing.T) {
	const quiet = 10 * time.Second
	for name, then := range map[string]func(*world){
		"time passes":   func(w *world) { w.clock.Step(quiet) },
		"it is deleted": func(w *world) { require.NoError(w, testenv.API.Delete(w.Context(), w.object)) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			step := w.running("a", anyJob)
			w.finishRun(step)
			j, kind, version := w.janitor(), w.engine.Kinds()[0], w.object.ResourceVersion
			kind.QuietPeriod = quiet
			for range 3 {
				require.True(t, w.stillHeldAfter(j, kind))
			}
			assert.Equal(t, version, w.object.ResourceVersion)
			assert.Equal(t, ray.Stopped, w.ray.Status(jobID(step)))
			assert.False(t, w.holds(step))

			then(w)
			assert.False(t, w.stillHeldAfter(j, kind))
		})
	}
}
