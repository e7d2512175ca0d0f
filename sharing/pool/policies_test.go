package pool

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

// contender is a step of one of several runs, each with its own process, that wants a job slot.
type contender struct {
	pool  *Pool
	claim Claim
}

func (f *fixture) contender(pool *Pool, run, step string, maxJobs int) contender {
	f.clock.Step(time.Millisecond)
	claim := f.claim(step)
	claim.MaxJobs, claim.Lock.Holder.UID = maxJobs, types.UID(run)
	return contender{pool, claim}
}

func (c contender) gets(t require.TestingT, f *fixture) bool {
	_, err := c.pool.Acquire(f.Context(), c.claim)
	if _, waiting := errors.AsType[*WaitError](err); !waiting {
		require.NoError(t, err)
	}
	return err == nil
}

func TestSlotsAreNeverExceededAndGoInOrderOfArrival(t *testing.T) {
	f := newFixture(t)
	rapid.Check(t, func(t *rapid.T) {
		const maxJobs = 2
		pools := []*Pool{f.newProcess(), f.newProcess(), f.newProcess()}
		// The decision is a function of the cluster's annotations, so one object in memory serves all processes.
		cluster := sharing.NewCluster("c", f.claim("").Template, f.claim("").Key)
		var waiting, running []contender
		try := func(i int) {
			if c := waiting[i]; c.pool.admit(cluster, c.claim) == nil {
				require.Zero(t, i, "a step overtook another")
				require.Less(t, len(running), maxJobs)
				c.pool.Forget(c.claim.Lock.Holder)
				waiting, running = waiting[1:], append(running, c)
			}
		}
		finish := func(i int) {
			sharing.ReleaseLock(cluster, running[i].claim.Lock.Holder, time.Time{}, f.clock.Now())
			sharing.Tidy(cluster, f.clock.Now())
			running = slices.Delete(running, i, i+1)
		}
		for step := range rapid.IntRange(1, 40).Draw(t, "actions") {
			switch action, pick := rapid.IntRange(0, 2).Draw(t, "action"), rapid.IntRange(0, 99).Draw(t, "pick"); {
			case action == 0:
				waiting = append(waiting, f.contender(pools[pick%3], fmt.Sprint("run-", pick%3), fmt.Sprint(step), maxJobs))
				try(len(waiting) - 1)
			case action == 1 && len(waiting) > 0:
				try(pick % len(waiting))
			case len(running) > 0:
				finish(pick % len(running))
			}
			locks, _ := sharing.Locks(cluster)
			require.LessOrEqual(t, len(locks), maxJobs+len(pools)+1, "a run's waiting steps share one lock")
		}
		for left := len(waiting); left > 0; left-- {
			for len(running) > 0 {
				finish(0)
			}
			try(0)
			require.Len(t, waiting, left-1, "the first in queue gets a free slot")
		}
	})
}

func TestNobodyWaitsBehindARunThatHasGone(t *testing.T) {
	for name, leave := range map[string]func(*fixture, contender){
		"it leaves the queue": func(f *fixture, c contender) {
			require.NoError(f, c.pool.LeaveQueue(f.Context(), c.claim.Key, c.claim.Lock))
		},
		"it is killed": func(f *fixture, _ contender) { f.clock.Step(lifetime) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			holder, gone, last := f.contender(f.pool, "a", "x", 1), f.contender(f.newProcess(), "b", "x",
				1), f.contender(f.newProcess(), "c", "x", 1)
			require.Equal(t, []bool{true, false, false}, []bool{holder.gets(t, f), gone.gets(t, f), last.gets(t, f)})
			f.patches.Store(0)
			require.False(t, last.gets(t, f))
			assert.Zero(t, f.patches.Load(), "asking again writes nothing")

			cluster := &testenv.Clusters(t, f.namespace)[0]
			require.NoError(t, f.pool.Release(t.Context(), sharing.RefTo(cluster), holder.claim.Lock.Holder, time.Time{}))
			assert.False(t, f.deletes(cluster, fixedAuditor{}), "waiting steps hold the cluster")
			require.False(t, last.gets(t, f))
			leave(f, gone)
			assert.True(t, last.gets(t, f))
		})
	}
}

func TestKeptClusterIsLabelledOnlyWhileUnused(t *testing.T) {
	f := newFixture(t)
	cluster := f.readyCluster("failed")
	f.acquire("other")
	until := f.clock.Now().Add(time.Hour)
	labelled := func() bool { return f.reread(cluster).Labels[sharing.KeepLabel] == "true" }

	require.NoError(t, f.pool.Release(t.Context(), sharing.RefTo(cluster), f.claim("failed").Lock.Holder, until))
	assert.False(t, labelled())
	f.release(cluster, "other")
	assert.True(t, labelled())
	f.acquire("later")
	assert.False(t, labelled())
	f.release(cluster, "later")
	assert.True(t, labelled())

	require.NoError(t, f.pool.Retire(t.Context(), sharing.RefTo(cluster), sharing.RetiredRunEnded, ""))
	f.clock.SetTime(until.Add(-time.Second))
	assert.False(t, f.deletes(cluster, fixedAuditor{rival: "somebody"}), "a keep outlasts the run, and does not yield")
	f.clock.SetTime(until)
	assert.True(t, f.deletes(cluster, fixedAuditor{}))
}

func TestOnlyAnIdleClusterYields(t *testing.T) {
	f := newFixture(t)
	cluster := f.readyCluster("a")
	assert.False(t, f.deletes(cluster, fixedAuditor{rival: "somebody"}))
	f.release(cluster, "a")
	assert.False(t, f.deletes(cluster, fixedAuditor{}))
	assert.True(t, f.deletes(cluster, fixedAuditor{rival: "somebody"}))
}

func TestOldClusterGoesWithItsLastStep(t *testing.T) {
	f := newFixture(t)
	acquire := func(step string) *rayv1.RayCluster {
		claim := f.claim(step)
		claim.MaxAge = time.Hour
		cluster, err := f.pool.Acquire(t.Context(), claim)
		require.NoError(t, err)
		return cluster
	}
	old := acquire("a")
	testenv.MakeReady(t, old)
	f.clock.SetTime(old.CreationTimestamp.Add(time.Hour))
	assert.Equal(t, old.UID, acquire("a").UID, "its own step stays")
	assert.NotEqual(t, old.UID, f.acquire("b").UID)
	assert.False(t, f.deletes(old, fixedAuditor{}))
	f.release(old, "a")
	assert.True(t, f.deletes(old, fixedAuditor{}))
}

func TestDiscardRefusesAClusterInUseUnlessForced(t *testing.T) {
	f := newFixture(t)
	cluster := f.acquire("a")
	key := client.ObjectKeyFromObject(cluster)
	require.ErrorIs(t, f.pool.Discard(t.Context(), key, false), ErrInUse)
	assert.Nil(t, f.reread(cluster).DeletionTimestamp)
	require.NoError(t, f.pool.Discard(t.Context(), key, true))
	assert.NotNil(t, f.reread(cluster).DeletionTimestamp)

	foreign := f.claim("a").Template
	foreign.Name = "standing"
	require.NoError(t, testenv.API.Create(t.Context(), foreign))
	require.ErrorContains(t, f.pool.Discard(t.Context(), client.ObjectKeyFromObject(foreign), true), "did not create it")
}

func TestPodsCarryTheSharingLabelsThatAreFree(t *testing.T) {
	f := newFixture(t)
	claim := f.claim("a")
	claim.Key.Labels = map[string]string{"team": "a", "project": "b", "app.kubernetes.io/name": "train"}
	claim.Template.Labels = map[string]string{"volcano.sh/queue-name": "q"}
	claim.Template.Spec.HeadGroupSpec.Template.Labels = map[string]string{"project": "own"}
	cluster, err := f.pool.Acquire(t.Context(), claim)
	require.NoError(t, err)
	assert.Equal(t, map[string]string{"team": "a", "project": "own"}, f.reread(cluster).Spec.HeadGroupSpec.Template.Labels)
	assert.Equal(t, claim.Key.Labels, sharing.Describe(cluster, f.clock.Now()).SharedBy)
}
