package pool

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

// behindAWrite starts the edits, in order, while another is under way. It then lets all finish, and returns their errors.
func (f *fixture) behindAWrite(ref sharing.ClusterRef, edits ...func() error) []error {
	var all sync.WaitGroup
	begun, proceed := make(chan struct{}), make(chan struct{})
	all.Go(func() {
		assert.NoError(f, f.pool.editIfPresent(f.Context(), ref, func(*rayv1.RayCluster) {
			close(begun)
			<-proceed
		}))
	})
	<-begun
	errs := make([]error, len(edits))
	for i, edit := range edits {
		all.Go(func() { errs[i] = edit() })
		require.Eventually(f, func() bool {
			f.pool.mu.Lock()
			defer f.pool.mu.Unlock()
			return len(f.pool.edits[ref]) == i+1
		}, testenv.Patience, testenv.Tick)
	}
	close(proceed)
	all.Wait()
	assert.Empty(f, f.pool.edits)
	return errs
}

func (f *fixture) acquiring(ctx context.Context, step string) func() error {
	claim := f.claim(step)
	return func() error {
		_, err := f.pool.Acquire(ctx, claim)
		return err
	}
}

func TestChangesThatComeDuringAWriteShareTheNext(t *testing.T) {
	f := newFixture(t)
	cluster, refusal := f.acquire("a"), errors.New("refused")
	errs := f.behindAWrite(sharing.RefTo(cluster),
		f.acquiring(t.Context(), "b"),
		func() error {
			_, err := f.pool.edit(t.Context(), sharing.RefTo(cluster), func(*rayv1.RayCluster) error { return refusal })
			return err
		},
		func() error {
			return f.pool.Release(t.Context(), sharing.RefTo(cluster), f.claim("a").Lock.Holder, time.Time{})
		},
		f.acquiring(t.Context(), "c"),
	)
	assert.Equal(t, []error{nil, refusal, nil, nil}, errs)
	assert.EqualValues(t, 1, f.patches.Load())
	held := map[string]bool{}
	for _, lock := range f.locks(cluster) {
		held[lock.Holder.Step] = lock.Held()
	}
	assert.Equal(t, map[string]bool{"a": false, "b": true, "c": true}, held)
}

func TestCallerThatGivesUpFailsNoOtherChange(t *testing.T) {
	f := newFixture(t)
	cluster := f.acquire("a")
	over, cancel := context.WithCancel(t.Context())
	cancel()
	errs := f.behindAWrite(sharing.RefTo(cluster), func() error {
		return f.pool.Retire(over, sharing.RefTo(cluster), sharing.RetiredBroken, "")
	}, f.acquiring(t.Context(), "b"))
	assert.ErrorIs(t, errs[0], context.Canceled)
	assert.NoError(t, errs[1])
	assert.Len(t, f.locks(cluster), 2)
}
