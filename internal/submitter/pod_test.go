package submitter

import (
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/ray/raytest"
)

// goldenSubmission is the stored format.
const goldenSubmission = `{"version":1,"session":"session_0","submission":{"submission_id":"job","entrypoint":"echo $$ \"x y\"","entrypoint_num_gpus":0.5}}`

type output struct {
	mu   sync.Mutex
	text strings.Builder
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

func newPod(t *testing.T) (Pod, *raytest.Ray, *output) {
	ray, out := raytest.Start(t), &output{}
	pod := Pod{Ray: ray.Client(), SubmissionPath: filepath.Join(t.TempDir(), SubmissionFile), Out: out, Notes: out}
	require.NoError(t, os.WriteFile(pod.SubmissionPath, []byte(goldenSubmission), 0o600))
	return pod, ray, out
}

func await(t *testing.T, condition func() bool) {
	t.Helper()
	require.Eventually(t, condition, time.Minute, 10*time.Millisecond)
}

func TestLogHasNoGapOrRepeatAcrossConnections(t *testing.T) {
	pod, dashboard, out := newPod(t)
	done := make(chan error)
	go func() { done <- pod.Run(t.Context()) }()
	await(t, func() bool { return dashboard.Status("job") != "" })
	assert.Equal(t, []ray.Submission{{ID: "job", Entrypoint: `echo $$ "x y"`, GPUs: 0.5}}, dashboard.Accepted())

	dashboard.Run("job", "one\ntw")
	await(t, func() bool { return out.String() == "one\ntw" })
	dashboard.Run("job", "o\n")
	await(t, func() bool { return out.String() == "one\ntwo\n" })
	dashboard.Run("job", "three\n")
	dashboard.Exit("job", 3)
	require.NoError(t, <-done, "a failed job is no reason to start the pod again")
	assert.Equal(t, "one\ntwo\nthree\n", out.String())
	assert.Zero(t, dashboard.Streams(), "Ray never frees a stream")

	require.NoError(t, pod.Run(t.Context()))
	assert.Len(t, dashboard.Accepted(), 1, "a second pod only prints the log")
}

func TestHeadThatRestartsAtAnyMomentGetsNoSecondJob(t *testing.T) {
	for restartBefore := range 2 {
		pod, dashboard, out := newPod(t)
		require.NoError(t, dashboard.Client().Submit(t.Context(), ray.Submission{ID: "job"}))
		var requests atomic.Int64
		dashboard.Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
			if requests.Add(1) == int64(restartBefore+1) {
				dashboard.Restart()
			}
			next.ServeHTTP(w, request)
		})
		require.NoError(t, pod.Run(t.Context()))
		assert.Len(t, dashboard.Accepted(), 1)
		assert.Contains(t, out.String(), "head has restarted")
	}
}

func TestWithdrawnSubmissionSubmitsNothing(t *testing.T) {
	pod, ray, _ := newPod(t)
	require.NoError(t, os.Remove(pod.SubmissionPath))
	require.NoError(t, pod.Run(t.Context()))
	assert.Empty(t, ray.Accepted())
}

func TestWithdrawalEndsTheWaitForARayThatIsGone(t *testing.T) {
	pod, ray, out := newPod(t)
	ray.Refuse("/", http.StatusBadGateway)
	done := make(chan error)
	go func() { done <- pod.Run(t.Context()) }()
	await(t, func() bool { return strings.Contains(out.String(), "Ray does not answer") })
	require.NoError(t, os.Remove(pod.SubmissionPath))
	require.NoError(t, <-done)
	assert.Contains(t, out.String(), "the job is lost")
}

func TestRejectedJobEndsThePod(t *testing.T) {
	pod, ray, _ := newPod(t)
	ray.Intercept(func(w http.ResponseWriter, request *http.Request, next http.Handler) {
		if request.Method == http.MethodPost {
			http.Error(w, "Traceback:\nTypeError: unexpected keyword", http.StatusBadRequest)
		} else {
			next.ServeHTTP(w, request)
		}
	})
	assert.EqualError(t, pod.Run(t.Context()), "Ray rejected the job: HTTP 400: TypeError: unexpected keyword")
}
