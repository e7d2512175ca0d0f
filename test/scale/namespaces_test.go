//go:build e2e

package scale

import (
	"context"
	"errors"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/internal/testenv/figures"
)

// join labels a new namespace, and returns once the controller has seen a run off there.
func join(b *testing.B) error {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "team-",
		Labels: map[string]string{"rayshare.dev/enabled": "true"}}}
	if err := testenv.API.Create(b.Context(), namespace); err != nil {
		return err
	}
	run := &wfv1.Workflow{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: "ours", Finalizers: []string{engine.Finalizer}}}
	if err := errors.Join(testenv.API.Create(b.Context(), run), testenv.API.Delete(b.Context(), run)); err != nil {
		return err
	}
	return wait.PollUntilContextTimeout(b.Context(), 100*time.Millisecond, testenv.Patience, true, func(ctx context.Context) (bool, error) {
		return apierrors.IsNotFound(testenv.API.Get(ctx, client.ObjectKeyFromObject(run), &wfv1.Workflow{})), nil
	})
}

func BenchmarkNamespaces(b *testing.B) {
	require.NoError(b, testenv.Install(b.Context(), testenv.Tekton))
	process, stop := start(b, build(b), testenv.API.Config, "controller", "--protect-heads", "--sweep-period=10s", "--leader-elect=false",
		"--probe-address=0", "--metrics-address=0")
	defer stop()
	inParallel(b, 200, func(int) error { return join(b) })
	var seconds []float64
	figures.Rounds(9, func() {
		// The rounds span several sweeps.
		time.Sleep(4 * time.Second)
		began := time.Now()
		require.NoError(b, join(b))
		seconds = append(seconds, time.Since(began).Seconds())
	})
	peak, err := figures.ResidentMiB(process.Process.Pid, figures.Peak)
	require.NoError(b, err)
	figures.Report(b,
		figures.Memory("Memory of the controller, with 200 namespaces", []float64{peak}, 200),
		figures.Figure{Name: "A further namespace, until it is served", Unit: "s", Ours: figures.Of(seconds), Target: 10},
	)
}
