package pool

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

// outcome returns the number of the cluster that the contender gets, or what it waits for.
func (c contender) outcome(f *fixture) string {
	cluster, err := c.pool.Acquire(f.Context(), c.claim)
	if err != nil {
		return err.Error()
	}
	number, _ := sharing.Generation(cluster)
	return fmt.Sprint("cluster ", number)
}

func (c contender) ends(f *fixture) {
	for _, cluster := range testenv.Clusters(f, f.namespace) {
		require.NoError(f, c.pool.Release(f.Context(), sharing.RefTo(&cluster), c.claim.Lock.Holder, time.Time{}))
	}
}

func (c contender) with(maxClusters int, priority int32) contender {
	c.claim.MaxClusters, c.claim.Lock.Priority = maxClusters, priority
	return c
}

func TestHigherPriorityGoesFirstAndEachStepKnowsItsPlace(t *testing.T) {
	f := newFixture(t)
	other := f.newProcess()
	running := f.contender(f.pool, "a", "running", 1)
	require.Equal(t, "cluster 0", running.outcome(f))
	early, late := f.contender(f.pool, "a", "early", 1), f.contender(other, "b", "late", 1)
	high, higher := f.contender(f.pool, "a", "high", 1).with(1, 5), f.contender(other, "b", "higher", 1).with(1, 9)
	for _, c := range []contender{early, late, high, higher} {
		require.False(t, c.gets(t, f))
	}
	for order := []contender{higher, high, early, late}; len(order) > 0; order = order[1:] {
		for i, c := range order {
			require.Contains(t, c.outcome(f), fmt.Sprintf("it is number %d in the queue", i+1), c.claim.Lock.Holder.Step)
		}
		running.ends(f)
		for _, c := range order[1:] {
			require.False(t, c.gets(t, f))
		}
		running = order[0]
		require.True(t, running.gets(t, f))
	}
}

func TestLongQueueWritesOnlyForItsFirstSteps(t *testing.T) {
	f := newFixture(t)
	var last string
	for i := range 36 {
		last = f.contender(f.pool, "a", fmt.Sprint(i), 1).outcome(f)
	}
	assert.Contains(t, last, "at least 30 steps are ahead of it")
	assert.EqualValues(t, listedTurns, f.patches.Load())
	assert.Contains(t, f.contender(f.newProcess(), "b", "x", 1).outcome(f), "at least 10 steps are ahead of it")
}

func TestFullPoolGrowsAndItsExtraClustersDrainFirst(t *testing.T) {
	f := newFixture(t)
	step := func(run string) contender { return f.contender(f.newProcess(), run, "x", 1).with(2, 0) }
	a, b, c, d := step("a"), step("b"), step("c"), step("d")
	require.Equal(t, []string{"cluster 0", "cluster 1"}, []string{a.outcome(f), b.outcome(f)})
	require.Contains(t, c.outcome(f),
		"one of up to 2 clusters (sharing.maxClusters), which each run 1 at once (sharing.maxJobs); it is number 1")
	require.Contains(t, d.outcome(f), "number 2")
	assert.Equal(t, "cluster 1", b.outcome(f), "asking again gives the same cluster")

	b.ends(f)
	require.Contains(t, d.outcome(f), "number 2")
	require.Equal(t, "cluster 1", c.outcome(f))
	require.Contains(t, d.outcome(f), "number 1", "a step that has gone to an extra cluster is out of the queue")
	a.ends(f)
	c.ends(f)
	assert.Equal(t, "cluster 0", d.outcome(f))
}

func TestStepsThatComeAtOnceStartNoMoreThanMaxClusters(t *testing.T) {
	f := newFixture(t)
	var steps []contender
	for i := range 9 {
		steps = append(steps, f.contender(f.newProcess(), fmt.Sprint(i), "x", 2).with(3, 0))
	}
	var all sync.WaitGroup
	for _, c := range steps {
		all.Go(func() { c.outcome(f) })
	}
	all.Wait()
	for _, wanted := range []map[string]int{
		{"cluster 0": 2, "cluster 1": 1, "a job slo": 6},
		{"cluster 0": 2, "cluster 1": 2, "cluster 2": 1, "a job slo": 4},
		{"cluster 0": 2, "cluster 1": 2, "cluster 2": 2, "a job slo": 3},
	} {
		outcomes := map[string]int{}
		for _, c := range steps {
			outcomes[c.outcome(f)[:len("cluster 0")]]++
		}
		require.Equal(t, wanted, outcomes, "only one step waits for an extra cluster to start")
		for _, cluster := range testenv.Clusters(t, f.namespace) {
			testenv.MakeReady(t, &cluster)
		}
	}
}

func TestRetiredClusterCountsTowardsMaxClustersUntilItIsOnlyKept(t *testing.T) {
	f := newFixture(t)
	step := func(run string) contender { return f.contender(f.newProcess(), run, "x", 1).with(2, 0) }
	a, b, c := step("a"), step("b"), step("c")
	old, err := a.pool.Acquire(t.Context(), a.claim)
	require.NoError(t, err)
	require.NoError(t, a.pool.Retire(t.Context(), sharing.RefTo(old), sharing.RetiredBroken, ""))
	require.Equal(t, "cluster 1", b.outcome(f))
	require.False(t, c.gets(t, f))
	require.NoError(t, a.pool.Release(t.Context(), sharing.RefTo(old), a.claim.Lock.Holder, sharing.Forever))
	assert.Equal(t, "cluster 2", c.outcome(f))
}

func TestOneClusterLeavesTheKeyAsItIs(t *testing.T) {
	hash := func(maxClusters int) string {
		request := sampleRequest()
		request.MaxClusters = maxClusters
		key, err := sharing.NewKey(request)
		require.NoError(t, err)
		return key.Hash
	}
	assert.Equal(t, hash(0), hash(1))
	assert.NotEqual(t, hash(1), hash(2))
}

func TestStepThatLetsItsTurnPassHoldsNobodyUp(t *testing.T) {
	for _, maxClusters := range []int{1, 2} {
		t.Run(fmt.Sprint(maxClusters, " clusters"), func(t *testing.T) {
			f := newFixture(t)
			step := func(run string) contender { return f.contender(f.newProcess(), run, "x", 1).with(maxClusters, 0) }
			var running contender
			for i := range maxClusters {
				running = step(fmt.Sprint("running", i))
				require.True(t, running.gets(t, f))
			}
			killed, next, last := step("killed"), step("next"), step("last")
			for _, c := range []contender{killed, next, last} {
				require.False(t, c.gets(t, f))
			}
			f.clock.Step(2 * turnTimeout)
			require.Contains(t, next.outcome(f), "number 2", "no slot was free")

			running.ends(f)
			require.False(t, next.gets(t, f))
			require.False(t, last.gets(t, f))
			f.clock.Step(turnTimeout)
			require.Contains(t, last.outcome(f), "number 2")
			require.True(t, next.gets(t, f))
			assert.Contains(t, killed.outcome(f), "number 1", "one that was only slow keeps its place")
		})
	}
}
