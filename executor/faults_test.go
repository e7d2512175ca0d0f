package executor

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/job"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/ray/raytest"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

// lossyClient loses the reply to one write, after that has taken effect.
type lossyClient struct {
	client.Client
	writes, lose int
}

func (c *lossyClient) after(err error) error {
	if c.writes++; c.writes == c.lose {
		return errors.New("connection reset")
	}
	return err
}

func (c *lossyClient) Create(ctx context.Context, object client.Object, options ...client.CreateOption) error {
	return c.after(c.Client.Create(ctx, object, options...))
}

func (c *lossyClient) Update(ctx context.Context, object client.Object, options ...client.UpdateOption) error {
	return c.after(c.Client.Update(ctx, object, options...))
}

func (c *lossyClient) Patch(ctx context.Context, object client.Object, patch client.Patch, options ...client.PatchOption) error {
	return c.after(c.Client.Patch(ctx, object, patch, options...))
}

func TestJobRunsOnceWhicheverReplyIsLost(t *testing.T) {
	const writesOfAStep = 10
	for _, crash := range []bool{false, true} {
		for lose := 1; lose <= writesOfAStep; lose++ {
			t.Run(fmt.Sprintf("write %d, crash %t", lose, crash), func(t *testing.T) {
				w := newWorld(t)
				lossy := &lossyClient{Client: testenv.API, lose: lose}
				w.options.Client = lossy
				w.restart()
				step := w.step("a", anyJob)
				var status engine.Status
				for range 3 * writesOfAStep {
					if status = w.executor.Advance(t.Context(), step); status.Phase.Final() {
						break
					}
					w.startClusters()
					if id := jobID(step); status.Phase == engine.Running {
						w.ray.Exit(id, 0)
					} else if w.ray.Status(id) == ray.Pending {
						w.ray.Run(id, "")
					}
					if crash {
						w.restart()
					}
				}
				require.Equal(t, engine.Succeeded, status.Phase, status.Message)
				assert.GreaterOrEqual(t, lossy.writes, lose, "the fault happened")
				assert.Len(t, w.ray.Accepted(), 1)
				assert.Len(t, w.clusters(), 1)
				assert.False(t, w.holds(step))
			})
		}
	}
}

// loseSubmitReply lets a submission through, and hides that from its sender.
func (w *world) loseSubmitReply() {
	w.ray.Intercept(func(response http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.Method == http.MethodPost && request.URL.Path == "/api/jobs/" {
			next.ServeHTTP(httptest.NewRecorder(), request)
			http.Error(response, "upstream reset", http.StatusBadGateway)
		} else {
			next.ServeHTTP(response, request)
		}
	})
}

func TestLostJobIsNeverSubmittedAgain(t *testing.T) {
	for message, lose := range map[string]func(*world, engine.Step){
		"head of cluster":  func(w *world, _ engine.Step) { w.ray.Restart() },
		"somebody deleted": func(w *world, step engine.Step) { w.ray.Forget(jobID(step)) },
		"was deleted": func(w *world, _ engine.Step) {
			require.NoError(w, testenv.API.Delete(w.Context(), w.cluster()))
			w.ray.Refuse("/", http.StatusServiceUnavailable)
		},
	} {
		t.Run(message, func(t *testing.T) {
			w := newWorld(t)
			step := w.running("a", anyJob)
			lose(w, step)
			w.restart()
			w.expect(step, engine.Error, message)
			assert.Len(t, w.ray.Accepted(), 1)
			assert.False(t, w.holds(step))
		})
	}
	t.Run("the head restarts before the job was ever seen", func(t *testing.T) {
		w := newWorld(t)
		w.loseSubmitReply()
		step := w.bind(w.step("a", anyJob))
		w.ray.Restart()
		w.expect(step, engine.Error, "restarted")
		assert.Len(t, w.ray.Accepted(), 1)
	})
}

func TestEvictedHeadIsAnErrorEvenIfRayBlamesTheJob(t *testing.T) {
	w := newWorld(t)
	step := w.step("a", anyJob)
	w.expect(step, engine.Pending, "")
	cluster := w.cluster()
	cluster.Status.Head.PodName = "head"
	require.NoError(t, testenv.API.Status().Update(t.Context(), cluster))
	w.startClusters()
	w.expect(step, engine.Pending, "waiting for KubeRay to report a new head")
	head := w.addPod("head", nil, corev1.PodStatus{Phase: corev1.PodRunning})
	w.bind(step)
	head.Status = corev1.PodStatus{Phase: corev1.PodFailed, Reason: "Evicted", Message: "low on disk"}
	require.NoError(t, testenv.API.Status().Update(t.Context(), head))
	w.ray.Exit(jobID(step), 143)
	w.expect(step, engine.Error, "Evicted: low on disk")
}

func TestOutageOfTheDashboard(t *testing.T) {
	w := newWorld(t)
	step := w.running("a", anyJob)
	// A proxy's 404 is not Ray's word that the job is unknown.
	w.ray.Refuse("/", http.StatusNotFound)
	first := w.expect(step, engine.Running, "does not answer").Requeue
	w.clock.Step(unreachableTimeout - time.Second)
	assert.Greater(t, w.expect(step, engine.Running, "does not answer").Requeue, first)

	w.ray.Intercept(nil)
	w.expect(step, engine.Running, "is running")

	w.ray.Refuse("/", http.StatusServiceUnavailable)
	w.expect(step, engine.Running, "does not answer")
	w.clock.Step(unreachableTimeout)
	w.expect(step, engine.Running, "does not answer")
	w.clock.Step(record.StopTimeout)
	w.expect(step, engine.Error, "the controller keeps trying")
	assert.True(t, w.holds(step), "a job that may be running keeps its lock")
}

func TestDeletedRecordIsWrittenAgain(t *testing.T) {
	w := newWorld(t)
	step := w.running("a", anyJob)
	require.NoError(t, testenv.API.Delete(t.Context(), w.record(step).Stored))
	w.ray.Exit(jobID(step), 0)
	w.expect(step, engine.Succeeded, "")
	assert.Equal(t, engine.Succeeded, w.record(step).Verdict.Phase)
}

func TestCancelStopsOnlyItsJob(t *testing.T) {
	w := newWorld(t)
	step, other := w.running("a", anyJob), w.running("b", anyJob)
	step.Cancel = "the run was stopped"
	w.expect(step, engine.Running, "stopping job")
	w.expect(step, engine.Failed, "the run was stopped")
	assert.Equal(t, ray.Stopped, w.ray.Status(jobID(step)))
	assert.Equal(t, ray.Running, w.ray.Status(jobID(other)))
	assert.Equal(t, []bool{false, true}, []bool{w.holds(step), w.holds(other)})
}

func TestCancelFencesOffASubmissionThatIsOnItsWay(t *testing.T) {
	w := newWorld(t)
	w.ray.Refuse("/api/jobs/", http.StatusBadGateway)
	step := w.bind(w.step("a", anyJob))
	delayed := w.record(step).Submission(nil).Job
	w.ray.Intercept(nil)
	step.Cancel = "the run was stopped"
	w.expect(step, engine.Failed, "the run was stopped")

	require.NoError(t, w.ray.Client().Submit(t.Context(), delayed))
	require.Len(t, w.ray.Accepted(), 1)
	assert.Equal(t, "true", w.ray.Accepted()[0].Entrypoint)
}

func TestOutputsThatCannotBeUsed(t *testing.T) {
	t.Run("not fetched", func(t *testing.T) {
		w := newWorld(t)
		step := w.running("a", anyJob)
		w.ray.Exit(jobID(step), 0)
		w.ray.Refuse("/api/v0/logs", http.StatusTooManyRequests)
		w.expect(step, engine.Running, "fetching the job's outputs")
		w.clock.Step(job.OutputsTimeout)
		w.expect(step, engine.Error, "outputs could not be fetched")
	})
	t.Run("not an object", func(t *testing.T) {
		w := newWorld(t)
		step := w.running("a", anyJob)
		w.ray.WriteFile(record.OutputsFile(jobID(step)), "[1]")
		w.ray.Exit(jobID(step), 0)
		w.expect(step, engine.Failed, "$RAYSHARE_OUTPUTS is not a JSON object")
	})
}

func TestDriverFollowsItsRecordToAnotherCluster(t *testing.T) {
	w := newWorld(t)
	old, fresh := raytest.Start(t), w.ray
	old.Refuse("/", http.StatusServiceUnavailable)
	w.options.Route = func(cluster *rayv1.RayCluster, port string) (string, *http.Client) {
		if strings.HasSuffix(cluster.Name, "-0") {
			return old.Route(cluster, port)
		}
		return fresh.Route(cluster, port)
	}
	w.restart()
	step, first := w.step("train", "entrypoint: work"), w.executor
	w.expect(step, engine.Pending, "")
	w.startClusters()
	w.expect(step, engine.Pending, "does not answer")

	require.NoError(t, first.clusters.Pool.Retire(t.Context(), sharing.RefTo(w.cluster()), sharing.RetiredBroken, ""))
	w.restart()
	w.bind(step)
	fresh.Run(jobID(step), "")
	w.executor = first
	w.expect(step, engine.Running, "is running on cluster")
}

func TestDriverThatMissedTheHandoverKeepsTheLockOnABrokenCluster(t *testing.T) {
	w := newWorld(t)
	step, first := w.step("train", "entrypoint: work"), w.executor
	w.expect(step, engine.Pending, "")
	w.restart()
	w.bind(step)
	w.ray.Run(jobID(step), "")
	require.NoError(t, first.clusters.Pool.Retire(t.Context(), sharing.RefTo(w.cluster()), sharing.RetiredBroken, ""))
	w.executor = first
	w.expect(step, engine.Running, "is running on cluster")
	assert.True(t, w.holds(step))
}

func TestDriverThatMissedTheHandoverDoesNotTrustADeletedRecord(t *testing.T) {
	w := newWorld(t)
	step, first := w.step("train", "entrypoint: work"), w.executor
	w.expect(step, engine.Pending, "")
	w.restart()
	w.bind(step)
	w.ray.Restart()
	require.NoError(t, testenv.API.Delete(t.Context(), w.record(step).Stored))
	w.executor = first
	w.expect(step, engine.Error, "its job may have run, and is not submitted again")
}

func TestDriverThatMissedTheHandoverStopsTheJobOfADeletedRecord(t *testing.T) {
	w := newWorld(t)
	step := w.step("a", anyJob)
	w.expect(step, engine.Pending, "")
	behind := w.executor
	w.restart()
	w.running("a", anyJob)
	require.NoError(t, testenv.API.Delete(t.Context(), w.record(step).Stored))

	w.executor, step.Cancel = behind, "enough"
	w.executor.Advance(t.Context(), step)
	w.expect(step, engine.Failed, "enough")
	assert.Equal(t, ray.Stopped, w.ray.Status(jobID(step)))
}
