package pool

import (
	"context"
	"errors"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

// fixedAuditor says the same of every lock.
type fixedAuditor struct {
	finding   Finding
	err       error
	objection string
	rival     string
}

func (a fixedAuditor) Wanted(context.Context, *rayv1.RayCluster) (string, time.Duration, error) {
	return a.rival, 0, nil
}

func (a fixedAuditor) Audit(context.Context, *rayv1.RayCluster, sharing.Lock) (Finding, error) {
	return a.finding, a.err
}

func (a fixedAuditor) Leavers(context.Context, *rayv1.RayCluster) ([]sharing.Visit, error) {
	return nil, nil
}

func (a fixedAuditor) Objection(context.Context, *rayv1.RayCluster) (string, error) {
	return a.objection, nil
}

func (f *fixture) readyCluster(step string) *rayv1.RayCluster {
	cluster := f.acquire(step)
	testenv.MakeReady(f, cluster)
	return cluster
}

// sweep checks that the outcome is the truth.
func (f *fixture) sweep(cluster *rayv1.RayCluster, auditor fixedAuditor) (sharing.Decision, error) {
	f.Helper()
	outcome, err := Sweeper{Pool: f.newProcess(), Auditor: auditor}.Sweep(f.Context(), f.reread(cluster))
	assert.Equal(f, outcome.Delete, f.reread(cluster).DeletionTimestamp != nil, outcome.Reason)
	return outcome, err
}

func (f *fixture) deletes(cluster *rayv1.RayCluster, auditor fixedAuditor) bool {
	f.Helper()
	outcome, err := f.sweep(cluster, auditor)
	require.NoError(f, err)
	return outcome.Delete
}

func TestClusterGoesWhenItsLastLockExpires(t *testing.T) {
	f := newFixture(t)
	cluster := f.readyCluster("a")
	f.release(cluster, "a")
	expiry := f.clock.Now().Add(idle)

	f.clock.SetTime(expiry.Add(-time.Millisecond))
	outcome, err := f.sweep(cluster, fixedAuditor{})
	require.NoError(t, err)
	assert.False(t, outcome.Delete)
	assert.Equal(t, expiry, outcome.Recheck)

	f.clock.SetTime(expiry)
	assert.False(t, f.deletes(cluster, fixedAuditor{objection: "a submitter is busy"}))
	assert.True(t, f.deletes(cluster, fixedAuditor{}))
	assert.Contains(t, f.reread(cluster).Finalizers, metav1.FinalizerDeleteDependents, "the delete is in the foreground")
}

func TestDeleteLosesToANewerLock(t *testing.T) {
	f := newFixture(t)
	cluster := f.readyCluster("a")
	f.release(cluster, "a")
	f.clock.Step(idle)
	stale := f.reread(cluster)
	f.acquire("b")

	outcome, err := Sweeper{Pool: f.pool, Auditor: fixedAuditor{}}.Sweep(t.Context(), stale)
	require.NoError(t, err)
	assert.False(t, outcome.Delete)
	assert.Nil(t, f.reread(cluster).DeletionTimestamp)
}

func TestExpiredLockIsNeverJustDropped(t *testing.T) {
	f := newFixture(t)
	cluster := f.readyCluster("a")
	f.clock.Step(24 * time.Hour)
	assert.False(t, f.deletes(cluster, fixedAuditor{finding: StillNeeded}))

	outcome, err := f.sweep(cluster, fixedAuditor{finding: Settled, err: errors.New("the holder cannot be read")})
	require.ErrorContains(t, err, "cannot be read")
	assert.False(t, outcome.Delete)
	assert.True(t, f.locks(cluster)[0].Held())

	assert.False(t, f.deletes(cluster, fixedAuditor{finding: Settled}), "the idle time starts now")
	f.clock.Step(idle)
	assert.True(t, f.deletes(cluster, fixedAuditor{}))
}

func TestUnreadableLockProtectsTheCluster(t *testing.T) {
	f := newFixture(t)
	cluster := f.readyCluster("a")
	f.annotate(cluster, "lock.rayshare.dev/"+"future", `{"version": 9}`)
	f.release(cluster, "a")
	f.clock.Step(24 * time.Hour)

	outcome, err := f.sweep(cluster, fixedAuditor{finding: Settled})
	require.ErrorContains(t, err, "lock.rayshare.dev/future")
	assert.False(t, outcome.Delete)
}

func TestJobThatCannotBeStoppedGoesWithItsClusterOnceOthersAreDone(t *testing.T) {
	f := newFixture(t)
	cluster := f.readyCluster("runaway")
	f.clock.Step(lifetime)
	f.acquire("other")
	assert.False(t, f.deletes(cluster, fixedAuditor{finding: Unstoppable}))
	assert.NotEqual(t, cluster.UID, f.acquire("later").UID, "new steps go elsewhere")
	f.release(cluster, "other")
	assert.True(t, f.deletes(cluster, fixedAuditor{finding: Unstoppable}))
}

func TestClusterThatCannotBeReusedDoesNotIdle(t *testing.T) {
	for name, prepare := range map[string]func(*fixture, *rayv1.RayCluster){
		"never started": func(*fixture, *rayv1.RayCluster) {},
		"retired": func(f *fixture, cluster *rayv1.RayCluster) {
			testenv.MakeReady(f, cluster)
			require.NoError(f, f.pool.Retire(f.Context(), sharing.RefTo(cluster), sharing.RetiredRunEnded, ""))
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			cluster := f.acquire("a")
			prepare(f, cluster)
			assert.False(t, f.deletes(cluster, fixedAuditor{}))
			f.release(cluster, "a")
			assert.True(t, f.deletes(cluster, fixedAuditor{}))
		})
	}
}

func TestCopyOfOurClusterIsNotOurs(t *testing.T) {
	f := newFixture(t)
	original := f.readyCluster("a")
	f.release(original, "a")
	original = f.reread(original)
	copied := &rayv1.RayCluster{
		ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace, Name: "my-copy", Labels: original.Labels, Annotations: original.Annotations},
		Spec:       original.Spec,
	}
	require.NoError(t, testenv.API.Create(t.Context(), copied))
	require.NoError(t, testenv.API.Delete(t.Context(), original))
	f.clock.Step(24 * time.Hour)

	assert.False(t, f.deletes(copied, fixedAuditor{finding: Settled}))
	assert.NotEqual(t, copied.UID, f.acquire("b").UID)
	assert.Equal(t, copied.ResourceVersion, f.reread(copied).ResourceVersion)
}

func TestDryRunWritesNothing(t *testing.T) {
	f := newFixture(t)
	cluster := f.acquire("a")
	f.clock.Step(lifetime)
	outcome, err := Sweeper{Pool: f.pool, Auditor: fixedAuditor{finding: Settled}, DryRun: true}.Sweep(t.Context(), cluster)
	require.NoError(t, err)
	assert.True(t, outcome.Delete)
	assert.Equal(t, cluster.ResourceVersion, f.reread(cluster).ResourceVersion)
}
