package snapshot

import (
	"slices"
	"time"

	"github.com/rayshare/rayshare/internal/node"
)

const (
	// quiet is the pause that ends a checkpoint when there is no time to wait, and leastQuiet the shortest that ever does.
	quiet, leastQuiet = 2 * time.Second, 400 * time.Millisecond
	// leastPatience is how long a job's pauses are watched, at the least.
	leastPatience = 5 * time.Second
)

// rhythm tells a pause between two checkpoints from one between two files of a checkpoint, which is shorter.
type rhythm struct {
	// known is the digest that was last saved.
	known string
	// changed is when the folder was last seen to change, and pending when it first did since it was saved.
	changed, pending time.Time
	pauses           []pause
}

type pause struct {
	ended  time.Time
	length time.Duration
}

// saved takes the digests of what is saved and of the folder. A snapshot that was offered and not saved stays pending.
func (r *rhythm) saved(known, current string) {
	if known != r.known || known == current {
		r.known, r.pending, r.pauses = known, time.Time{}, nil
	}
}

func (r *rhythm) change(now time.Time) {
	if r.pending.IsZero() {
		r.pending = now
	} else {
		r.pauses = append(r.pauses, pause{now, now.Sub(r.changed)})
	}
	r.changed = now
}

// needs returns the pause after which the folder is taken as whole. That is all of the wish's patience, until a change is overdue.
// For a job that has not paused so long by then, it is most of its longest recent pause.
func (r *rhythm) needs(wish node.SnapshotWish, now time.Time) (needed time.Duration, overdue bool) {
	patience, waited := max(wish.Patience, leastPatience), now.Sub(r.pending)
	r.pauses = slices.DeleteFunc(r.pauses, func(p pause) bool { return now.Sub(p.ended) > patience })
	needed, overdue = max(wish.Patience, quiet), waited >= patience
	// A large checkpoint needs the rest of the pause to be copied.
	if wish.Ended || waited >= 2*patience {
		needed = quiet
	}
	if overdue || wish.Ended {
		most := leastQuiet
		for _, p := range r.pauses {
			most = max(most, p.length*2/3)
		}
		needed = min(needed, most)
	}
	return needed, overdue
}
