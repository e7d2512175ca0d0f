package pool

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

func TestMain(m *testing.M) { testenv.Main(m, testenv.Ray) }

const (
	lifetime = 2 * time.Minute
	idle     = 5 * time.Minute
)

// fixture is a namespace with one sharing key.
type fixture struct {
	*testing.T
	namespace string
	clock     *clocktesting.FakeClock
	patches   atomic.Int32
	pool      *Pool
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{T: t, namespace: testenv.Namespace(t), clock: clocktesting.NewFakeClock(time.Now().UTC().Truncate(time.Second))}
	f.pool = f.newProcess()
	return f
}

type countingClient struct {
	client.Client
	patches *atomic.Int32
}

func (c countingClient) Patch(ctx context.Context, object client.Object, patch client.Patch, options ...client.PatchOption) error {
	c.patches.Add(1)
	return c.Client.Patch(ctx, object, patch, options...)
}

func (f *fixture) newProcess() *Pool {
	return New(countingClient{testenv.API, &f.patches}, testenv.API, f.clock, lifetime)
}

func (f *fixture) claim(step string) Claim {
	request := sampleRequest()
	request.Namespace = f.namespace
	request.Spec.WorkerGroupSpecs = nil
	request.Spec.HeadGroupSpec.RayStartParams = map[string]string{}
	key, err := sharing.NewKey(request)
	require.NoError(f, err)
	return Claim{
		Key: key,
		Lock: sharing.Lock{Holder: sharing.Holder{UID: "run-1", Step: step}, Run: "run-1", Acquired: f.clock.Now(),
			IdleSeconds: int64(idle.Seconds())},
		Template: &rayv1.RayCluster{ObjectMeta: metav1.ObjectMeta{Namespace: f.namespace}, Spec: request.Spec},
	}
}

func (f *fixture) acquire(step string) *rayv1.RayCluster {
	f.Helper()
	cluster, err := f.pool.Acquire(f.Context(), f.claim(step))
	require.NoError(f, err)
	return cluster
}

func (f *fixture) release(cluster *rayv1.RayCluster, step string) {
	require.NoError(f, f.pool.Release(f.Context(), sharing.RefTo(cluster), f.claim(step).Lock.Holder, time.Time{}))
}

func (f *fixture) reread(cluster *rayv1.RayCluster) *rayv1.RayCluster {
	current := &rayv1.RayCluster{}
	require.NoError(f, testenv.API.Get(f.Context(), client.ObjectKeyFromObject(cluster), current))
	return current
}

func (f *fixture) locks(cluster *rayv1.RayCluster) []sharing.Lock {
	locks, unreadable := sharing.Locks(f.reread(cluster))
	require.Empty(f, unreadable)
	return locks
}

func (f *fixture) annotate(cluster *rayv1.RayCluster, name, value string) {
	require.NoError(f, kube.Edit(f.Context(), testenv.API, cluster, func() bool {
		cluster.Annotations[name] = value
		return true
	}))
}

func TestRacingProcessesElectOneCluster(t *testing.T) {
	f := newFixture(t)
	var racers sync.WaitGroup
	for i := range 10 {
		claim := f.claim(fmt.Sprint("step-", i))
		racers.Go(func() {
			pool := f.newProcess()
			// Like a step, a racer that has lost too often tries again.
			assert.Eventually(t, func() bool {
				_, err := pool.Acquire(t.Context(), claim)
				return err == nil
			}, testenv.Patience, testenv.Tick)
		})
	}
	racers.Wait()
	clusters := testenv.Clusters(t, f.namespace)
	require.Len(t, clusters, 1)
	assert.Len(t, f.locks(&clusters[0]), 10)
	assert.Equal(t, "nightly", clusters[0].Labels[sharing.PoolLabel])
}

func TestAcquireMayBeRepeated(t *testing.T) {
	f := newFixture(t)
	first, second := f.acquire("a"), f.acquire("a")
	assert.Equal(t, first.UID, second.UID)
	assert.Len(t, f.locks(second), 1)
}

// emptyCache is a cache that has seen nothing yet.
type emptyCache struct{ client.Reader }

func (emptyCache) List(context.Context, client.ObjectList, ...client.ListOption) error { return nil }

func TestAcquireWithAStaleCacheJoinsTheCluster(t *testing.T) {
	f := newFixture(t)
	cluster := f.acquire("a")
	joined, err := New(testenv.API, emptyCache{}, f.clock, lifetime).Acquire(t.Context(), f.claim("b"))
	require.NoError(t, err)
	assert.Equal(t, cluster.UID, joined.UID)
}

func TestAcquireSkipsANameThatSomebodyElseHas(t *testing.T) {
	f := newFixture(t)
	claim := f.claim("a")
	foreign := claim.Template.DeepCopy()
	foreign.Name = claim.Key.ClusterName(0)
	require.NoError(t, testenv.API.Create(t.Context(), foreign))

	assert.Equal(t, claim.Key.ClusterName(1), f.acquire("a").Name)
	assert.Equal(t, foreign.ResourceVersion, f.reread(foreign).ResourceVersion)
}

func TestAcquireWaitsForADyingCluster(t *testing.T) {
	f := newFixture(t)
	dying := f.acquire("a")
	require.NoError(t, testenv.API.Delete(t.Context(), dying, client.PropagationPolicy(metav1.DeletePropagationForeground)))
	deleted := f.reread(dying).DeletionTimestamp.Time

	f.clock.SetTime(deleted)
	_, err := f.pool.Acquire(t.Context(), f.claim("b"))
	require.ErrorAs(t, err, new(*WaitError))
	assert.Contains(t, err.Error(), "shutting down")

	f.clock.SetTime(deleted.Add(terminatingTimeout))
	assert.NotEqual(t, dying.Name, f.acquire("b").Name, "a cluster that is stuck in deletion does not block steps for ever")
}

func TestRetiredClusterTakesNoNewSteps(t *testing.T) {
	f := newFixture(t)
	old := f.acquire("a")
	require.NoError(t, f.pool.Retire(t.Context(), sharing.RefTo(old), sharing.RetiredBroken, ""))
	next := f.acquire("b")
	assert.NotEqual(t, old.UID, next.UID)

	require.NoError(t, testenv.API.Delete(t.Context(), old))
	assert.Equal(t, next.UID, f.acquire("c").UID, "the free name of an older generation starts no second cluster")
}

func TestAcquireWaitsWhenAnnotationsAreFull(t *testing.T) {
	f := newFixture(t)
	f.annotate(f.acquire("a"), "example.com/filler", strings.Repeat("x", 200<<10))
	_, err := f.pool.Acquire(t.Context(), f.claim("b"))
	require.ErrorAs(t, err, new(*WaitError))
	f.acquire("a")
}

func TestOneWriteRenewsAllLocks(t *testing.T) {
	f := newFixture(t)
	var cluster *rayv1.RayCluster
	var locks []sharing.Lock
	for i := range 20 {
		cluster = f.acquire(fmt.Sprint(i))
		locks = append(locks, f.claim(fmt.Sprint(i)).Lock)
	}
	writesToHoldAll := func() int32 {
		f.patches.Store(0)
		for _, lock := range locks {
			require.NoError(t, f.pool.Hold(t.Context(), sharing.RefTo(cluster), lock))
		}
		return f.patches.Load()
	}
	assert.Zero(t, writesToHoldAll())
	f.clock.Step(lifetime / 2)
	assert.EqualValues(t, 1, writesToHoldAll())
	for _, lock := range f.locks(cluster) {
		assert.Equal(t, f.clock.Now().Add(lifetime), lock.Expires)
	}
}

func TestHeartbeatRepairsItsLockButDoesNotUndoARelease(t *testing.T) {
	f := newFixture(t)
	cluster, lock := f.acquire("a"), f.claim("a").Lock
	heartbeat := func() sharing.Lock {
		f.clock.Step(lifetime / 2)
		require.NoError(t, f.pool.Hold(t.Context(), sharing.RefTo(cluster), lock))
		return f.locks(cluster)[0]
	}
	f.annotate(cluster, "lock.rayshare.dev/"+lock.Holder.ID(), "garbage")
	assert.True(t, heartbeat().Held())

	require.NoError(t, f.newProcess().Release(t.Context(), sharing.RefTo(cluster), lock.Holder, time.Time{}))
	assert.False(t, heartbeat().Held())
}

func TestReleaseLeavesANamesakeAlone(t *testing.T) {
	f := newFixture(t)
	old := f.acquire("a")
	require.NoError(t, testenv.API.Delete(t.Context(), old))
	namesake := f.acquire("a")
	require.Equal(t, old.Name, namesake.Name)

	f.release(old, "a")
	assert.True(t, f.locks(namesake)[0].Held())
}

func sampleRequest() sharing.Request {
	pod := corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "ray", Image: "ray:2.54.0"}}}}
	return sharing.Request{
		Namespace: "research", Run: "run-1", Scope: sharing.ScopeLabels, RunLabels: map[string]string{sharing.PoolLabel: "nightly",
			"team": "vision"},
		Spec: rayv1.RayClusterSpec{HeadGroupSpec: rayv1.HeadGroupSpec{Template: pod}, WorkerGroupSpecs: []rayv1.WorkerGroupSpec{
			{GroupName: "cpu", Replicas: new(int32(1)), Template: pod}, {GroupName: "gpu", Replicas: new(int32(1)), Template: pod},
		}},
	}
}
