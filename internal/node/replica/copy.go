package replica

import (
	"context"
	"errors"
	"io"
	"maps"
	"path"
	"slices"

	"github.com/rayshare/rayshare/internal/files"
)

// Link is a copy's way to the hub.
type Link interface {
	// Push gives the hub a batch from a copy that has its changes up to base, and returns the batch's number there. It may call write again.
	Push(ctx context.Context, base int64, write func(io.Writer) error) (sequence int64, err error)
	// Pull has read take the changes after a number, and so tells the hub that the copy has the earlier ones.
	// With wait, it gives some a while to come.
	Pull(ctx context.Context, after int64, wait bool, read func(sequence int64, batch io.Reader) error) error
}

// Copy is a folder that is not the hub.
type Copy struct {
	*Folder
	link Link
	// applied is the number up to which it has the hub's changes, and pushed has those of its own that are later.
	applied, lastPushed int64
	pushed              map[string]int64
}

// NewCopy returns one that has none of the hub's changes yet.
func NewCopy(folder *Folder, link Link) *Copy {
	return &Copy{Folder: folder, link: link, pushed: map[string]int64{}}
}

// Share pushes what has changed. With all, it does not go by events.
func (c *Copy) Share(ctx context.Context, all bool, chooser Chooser) (Receipt, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l, lookErr := c.look(all)
	err := c.push(ctx, l.choose(chooser))
	return Receipt{max(c.applied, c.lastPushed), l.marks}, errors.Join(lookErr, err)
}

func (c *Copy) push(ctx context.Context, changes []files.Entry) error {
	if len(changes) == 0 {
		return nil
	}
	var sent []files.Entry
	sequence, err := c.link.Push(ctx, c.applied, func(w io.Writer) error {
		sent = nil
		return c.writeBatch(w, changes, func(entry files.Entry) { sent = append(sent, entry) })
	})
	if err != nil {
		// It may have arrived.
		for _, entry := range changes {
			c.note(files.Entry{Name: entry.Name})
		}
		c.putOff(changes)
		return err
	}
	for _, entry := range sent {
		c.note(entry)
		c.pushed[entry.Name], c.lastPushed = sequence, sequence
	}
	return nil
}

// Pull applies one batch of the others' changes. Only one call may be under way.
func (c *Copy) Pull(ctx context.Context, wait bool) error {
	return c.link.Pull(ctx, c.applied, wait, func(sequence int64, batch io.Reader) error {
		return c.withBatch(batch, func(entries []files.Entry) error {
			c.mu.Lock()
			defer c.mu.Unlock()
			if len(entries) > 0 {
				if err := c.take(ctx, sequence, entries); err != nil {
					return err
				}
			}
			c.applied = sequence
			maps.DeleteFunc(c.pushed, func(_ string, own int64) bool { return own <= sequence })
			return nil
		})
	})
}

// take leaves it to the hub to judge a name that has changed here too.
func (c *Copy) take(ctx context.Context, sequence int64, entries []files.Entry) error {
	l, err := c.look(false)
	if touched := namesAndFolders(entries); err == nil && slices.ContainsFunc(l.changes, func(e files.Entry) bool { return touched[e.Name] }) {
		err = c.push(ctx, l.choose(closedOr(touched)))
	} else {
		c.putOff(l.changes)
	}
	a := l.applying()
	for _, entry := range entries {
		if err == nil && !c.outdated(entry, sequence) {
			_, err = a.apply(entry)
		}
	}
	return errors.Join(err, a.finish())
}

// outdated reports whether this copy has since pushed an entry's name, or a file in place of one of its folders.
func (c *Copy) outdated(entry files.Entry, sequence int64) bool {
	for name := entry.Name; name != "."; name = path.Dir(name) {
		if stamp, known := c.stampOf(name); c.pushed[name] > sequence && (name == entry.Name || known && !stamp.Mode.IsDir()) {
			return true
		}
	}
	return false
}

func namesAndFolders(entries []files.Entry) map[string]bool {
	names := map[string]bool{}
	for _, entry := range entries {
		for name := entry.Name; name != "." && !names[name]; name = path.Dir(name) {
			names[name] = true
		}
	}
	return names
}

func closedOr(names map[string]bool) Chooser {
	return func(entry files.Entry, open bool) Choice {
		if open && !names[entry.Name] {
			return Hold
		}
		return Share
	}
}
