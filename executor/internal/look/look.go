// Package look remembers what this process has seen of a cluster: the last answer to a question, and how long something has been wrong.
package look

import (
	"cmp"
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

const (
	// Interval is how long an answer about a whole cluster serves all of this process's steps on it.
	Interval = 5 * time.Second
	// Timeout is how long a question may take.
	Timeout = 5 * time.Second
)

// Look is the last answer to a question about a cluster.
type Look[T any] struct {
	sync.Mutex
	at    time.Time
	Value T
}

// Looks has one for each cluster that this process has asked about.
type Looks[T any] struct{ byCluster sync.Map }

// Of returns a cluster's.
func (l *Looks[T]) Of(cluster types.UID) *Look[T] {
	stored, _ := l.byCluster.LoadOrStore(cluster, &Look[T]{})
	return stored.(*Look[T])
}

// Get asks again if the answer is old. Others wait for that, and then share the new one.
func (l *Looks[T]) Get(ctx context.Context, cluster types.UID, now func() time.Time, ask func(context.Context, T) T) T {
	last := l.Of(cluster)
	last.Lock()
	defer last.Unlock()
	if now().Sub(last.at) >= Interval {
		ctx, cancel := context.WithTimeout(ctx, Timeout)
		defer cancel()
		last.Value = ask(ctx, last.Value)
		last.at = now()
	}
	return last.Value
}

// Streak is how long something has been failing without a break. It ends at the last failure and not
// now, since this process may have been held up in between.
type Streak struct{ first, last time.Time }

// Note adds a look.
func (s *Streak) Note(failed bool, now time.Time) {
	if failed {
		s.first, s.last = cmp.Or(s.first, now), now
	} else {
		*s = Streak{}
	}
}

// Lasted reports whether the failures have gone on for timeout.
func (s *Streak) Lasted(timeout time.Duration) bool { return s.last.Sub(s.first) >= timeout }

// Since returns when they began.
func (s *Streak) Since() time.Time { return s.first }
