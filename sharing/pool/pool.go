// Package pool locks, creates and deletes shared clusters. Every change is a compare-and-swap, so any number of
// processes can work on one cluster, and any of them can be killed at any moment.
package pool

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/sharing"
)

// renewalsPerLifetime lets two heartbeats in a row fail before a lock expires.
const renewalsPerLifetime = 3

// Pool acquires, renews and releases locks for one process. It is safe for concurrent use.
type Pool struct {
	client   client.Client
	cached   client.Reader
	clock    clock.PassiveClock
	lifetime time.Duration

	mu   sync.Mutex
	held map[sharing.ClusterRef]*holdings
	// edits has an entry while this process writes to a cluster: the changes that wait for the next write.
	edits map[sharing.ClusterRef][]*edit
	// queues holds this process's steps that wait for a job slot, by their key's hash.
	queues map[string]*queue
}

// holdings are the locks that this process renews on one cluster.
type holdings struct {
	locks   map[sharing.Holder]sharing.Lock
	renewed time.Time
}

// New returns a pool whose locks expire after lifetime unless renewed. Reads through c must not
// be cached. Reads through cached may be stale: no write depends on them.
func New(c client.Client, cached client.Reader, clk clock.PassiveClock, lifetime time.Duration) *Pool {
	return &Pool{
		client: c, cached: cached, clock: clk, lifetime: lifetime,
		edits: map[sharing.ClusterRef][]*edit{}, held: map[sharing.ClusterRef]*holdings{}, queues: map[string]*queue{},
	}
}

// Hold keeps lock alive on the cluster; call it several times per lifetime. When a heartbeat is due,
// one write renews all the locks that this process holds there.
func (p *Pool) Hold(ctx context.Context, ref sharing.ClusterRef, lock sharing.Lock) error {
	if !p.remember(ref, lock, time.Time{}) {
		return nil
	}
	_, err := p.edit(ctx, ref, func(cluster *rayv1.RayCluster) error {
		for _, lock := range p.remembered(ref) {
			// A lock that somebody removed or mangled is written again; one that was released stays so.
			if stored, found := sharing.LockOf(cluster, lock.Holder); found {
				lock = stored
			}
			if lock.Held() {
				lock.Expires = p.clock.Now().Add(p.lifetime)
				sharing.PutLock(cluster, lock)
			}
		}
		return nil
	})
	return err
}

// Release ends holder's lock, which then lasts for its idle time, or until keepUntil if that is
// set. It may be repeated.
func (p *Pool) Release(ctx context.Context, ref sharing.ClusterRef, holder sharing.Holder, keepUntil time.Time) error {
	p.Forget(holder)
	return p.editIfPresent(ctx, ref, func(cluster *rayv1.RayCluster) { sharing.ReleaseLock(cluster, holder, keepUntil, p.clock.Now()) })
}

// Forget stops renewing holder's lock without releasing it, which leaves it to the sweep.
func (p *Pool) Forget(holder sharing.Holder) { p.forget(holder) }

// forget returns the queues that holder was the last step of.
func (p *Pool) forget(holder sharing.Holder) map[string]*queue {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ref, held := range p.held {
		if delete(held.locks, holder); len(held.locks) == 0 {
			delete(p.held, ref)
		}
	}
	emptied := map[string]*queue{}
	for hash, queue := range p.queues {
		if queue.steps = slices.DeleteFunc(queue.steps, func(step sharing.Lock) bool { return step.Holder == holder }); len(queue.steps) == 0 {
			emptied[hash] = queue
			delete(p.queues, hash)
		}
	}
	return emptied
}

// Retire sends new steps to the cluster's next generation. unfit, if set, says what is wrong with it.
func (p *Pool) Retire(ctx context.Context, ref sharing.ClusterRef, how sharing.Retirement, unfit string) error {
	return p.editIfPresent(ctx, ref, func(cluster *rayv1.RayCluster) { sharing.Retire(cluster, how, unfit) })
}

// remember adds lock to those that are renewed, and reports whether it is the caller's turn to send
// a heartbeat. written is when the lock was last written, if that is known.
func (p *Pool) remember(ref sharing.ClusterRef, lock sharing.Lock, written time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	held := p.held[ref]
	if held == nil {
		held = &holdings{locks: map[sharing.Holder]sharing.Lock{}, renewed: written}
		p.held[ref] = held
	}
	held.locks[lock.Holder] = lock
	now := p.clock.Now()
	if !written.IsZero() || now.Sub(held.renewed) < p.lifetime/renewalsPerLifetime {
		return false
	}
	held.renewed = now
	return true
}

func (p *Pool) remembered(ref sharing.ClusterRef) map[sharing.Holder]sharing.Lock {
	p.mu.Lock()
	defer p.mu.Unlock()
	if held := p.held[ref]; held != nil {
		return maps.Clone(held.locks)
	}
	return nil
}
