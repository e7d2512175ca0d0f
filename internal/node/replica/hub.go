package replica

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"io"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/rayshare/rayshare/internal/files"
)

// Origin is a folder that changes come from.
type Origin struct {
	// Node is an ID, and Folder tells its folders apart.
	Node, Folder string
}

// Clash is a name that may not be what the job has written.
type Clash struct {
	Name string
	// Origin and Other have written different things, neither after the other. If Other is zero, Origin has disowned the file.
	Origin, Other Origin
	// displaced is the digest of Origin's file. Other may have been half way to the same bytes, and the clash ends if it gets there.
	displaced string
}

// Hub is the folder that has the truth. Its log has only names: the bytes are read from the folder.
type Hub struct {
	*Folder
	own Origin

	sequence int64
	// log is in the order of its numbers, and last has each name's latest entry there.
	log  []change
	last map[string]change
	// copies are those that have pulled, and pushes has the number of each origin's last push.
	copies, pushes map[Origin]int64
	clashes        map[string]Clash
	closed         bool
	news           chan struct{}
}

type change struct {
	name     string
	sequence int64
	by       Origin
}

// ErrClosed means that the hub's outputs are being read.
var ErrClosed = errors.New("the job's outputs are final")

// NewHub returns one with an empty log.
func NewHub(folder *Folder, own Origin) *Hub {
	return &Hub{
		Folder: folder, own: own, last: map[string]change{}, copies: map[Origin]int64{}, pushes: map[Origin]int64{},
		clashes: map[string]Clash{}, news: make(chan struct{}),
	}
}

func (h *Hub) announce() {
	close(h.news)
	h.news = make(chan struct{})
}

func (h *Hub) record(entry files.Entry, by Origin) {
	c := change{entry.Name, h.sequence, by}
	h.log, h.last[entry.Name] = append(h.log, c), c
	if clash, found := h.clashes[entry.Name]; found && (entry.Mark == files.Deleted || clash.Other == Origin{} && clash.Origin != by) {
		delete(h.clashes, entry.Name)
	}
	if len(h.log) > 2*len(h.last)+1000 {
		h.log = slices.SortedFunc(maps.Values(h.last), func(a, b change) int { return cmp.Compare(a.sequence, b.sequence) })
	}
}

// Share puts the hub's own changes into the log. With all, it does not go by events.
func (h *Hub) Share(_ context.Context, all bool, chooser Chooser) (Receipt, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	l, err := h.commit(all, chooser)
	return Receipt{h.sequence, l.marks}, err
}

func (h *Hub) commit(all bool, chooser Chooser) (*look, error) {
	l, err := h.look(all)
	if changes := l.choose(chooser); len(changes) > 0 {
		h.sequence++
		for _, entry := range changes {
			h.note(entry)
			h.record(entry, h.own)
		}
		h.announce()
	}
	return l, err
}

// Take applies a batch from a copy that has the changes up to base. number rises with each try, so that one which comes late does not
// count.
func (h *Hub) Take(from Origin, number, base int64, batch io.Reader) (sequence int64, err error) {
	err = h.withBatch(batch, func(entries []files.Entry) error {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.closed || number <= h.pushes[from] {
			return ErrClosed
		}
		h.pushes[from] = number
		l, err := h.commit(false, closedOr(namesAndFolders(entries)))
		a := l.applying()
		h.sequence++
		for _, entry := range entries {
			if err == nil {
				err = h.judge(a, entry, from, base)
			}
		}
		sequence = h.sequence
		h.announce()
		return errors.Join(err, a.finish())
	})
	return sequence, err
}

// judge applies an entry unless something has a better claim to its name. The sender then gets that back.
func (h *Hub) judge(a *applying, entry files.Entry, from Origin, base int64) error {
	unseen := func(name string) bool { return h.last[name].sequence > base && h.last[name].by != from }
	there, err := h.describe(entry.Name)
	if err != nil {
		return err
	}
	exists, other := there.Mark != files.Deleted, h.last[entry.Name].by
	blocker := h.blocker(entry, there, unseen)
	earlier, clashed := h.clashes[entry.Name]
	switch {
	case entry.Mark == files.Unsent:
		if _, logged := h.last[entry.Name]; !exists || !logged || other == from {
			h.clashes[entry.Name] = Clash{Name: entry.Name, Origin: from}
		}
		return nil
	case entry.Mark == files.Deleted && exists && unseen(entry.Name):
		h.record(there, other)
		return nil
	case blocker != "":
		writer := h.last[blocker].by
		if writer == from || writer == (Origin{}) {
			writer = h.own
		}
		h.clashes[blocker] = Clash{Name: blocker, Origin: writer, Other: from}
		// Its writer stays the same, for the next entry that it blocks.
		h.record(files.Entry{Name: entry.Name}, h.own)
		h.record(files.Entry{Name: blocker}, writer)
		return nil
	case entry.Mark == files.Written && exists && unseen(entry.Name) && !strings.Contains(entry.Name, "__pycache__/"):
		if same, _ := files.SameContents(there, entry); !same {
			clash := Clash{Name: entry.Name, Origin: other, Other: from}
			if !clashed {
				clash.displaced = digest(there)
			}
			h.clashes[entry.Name] = clash
		}
	case earlier.displaced != "" && earlier.Other == from && earlier.displaced == digest(entry):
		delete(h.clashes, entry.Name)
	}
	h.recordRevived(a, entry)
	applied, err := a.apply(entry)
	if !applied {
		entry, from = there, h.own
	}
	h.record(entry, from)
	return err
}

// recordRevived logs the folders that an entry brings back after another node has deleted them. Some copies may have kept their own.
func (h *Hub) recordRevived(a *applying, entry files.Entry) {
	for name := path.Dir(entry.Name); entry.Mark == files.Written; name = path.Dir(name) {
		_, made := a.folders[name]
		_, known := h.stampOf(name)
		if _, logged := h.last[name]; made || known || !logged {
			return
		}
		h.record(files.Entry{Name: name}, h.own)
	}
}

// digest is "" for all but a file that can be read.
func digest(entry files.Entry) string {
	sum := sha256.New()
	if !entry.IsFile() || entry.Read(0, func(contents io.Reader) error {
		_, err := io.Copy(sum, contents)
		return err
	}) != nil {
		return ""
	}
	return string(sum.Sum(nil))
}

// blocker names a file where an entry needs a folder, or a folder where it is a file, if its sender has not known of that.
func (h *Hub) blocker(entry, there files.Entry, unseen func(string) bool) string {
	if entry.Mark != files.Written {
		return ""
	}
	// The batch has deleted all that its sender knew of in a folder.
	if there.Mode.IsDir() && !entry.Mode.IsDir() && (unseen(entry.Name) || len(h.known[entry.Name]) > 0) {
		return entry.Name
	}
	for name := entry.Name; name != "."; name = path.Dir(name) {
		if stamp, known := h.stampOf(name); known && stamp != (files.Stamp{}) && !stamp.Mode.IsDir() && unseen(name) &&
			(name != entry.Name || entry.Mode.IsDir()) {
			return name
		}
	}
	return ""
}

// Batch is what a copy lacks.
type Batch struct {
	Sequence int64
	hub      *Hub
	names    []string
}

// Since notes that a copy has the changes up to a number, and returns the rest. If there are none, news says when to ask again.
func (h *Hub) Since(copied Origin, after int64) (batch Batch, news <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	first, _ := slices.BinarySearchFunc(h.log, after+1, func(c change, sequence int64) int { return cmp.Compare(c.sequence, sequence) })
	batch = Batch{Sequence: h.sequence, hub: h}
	for _, c := range h.log[first:] {
		if h.last[c.name] == c && c.by != copied {
			batch.names = append(batch.names, c.name)
		}
	}
	if batch.names = slices.Compact(slices.Sorted(slices.Values(batch.names))); len(batch.names) == 0 {
		after = h.sequence
	}
	if had, known := h.copies[copied]; !known || after > had {
		h.copies[copied] = after
		h.announce()
	}
	if len(batch.names) == 0 {
		return batch, h.news
	}
	return batch, nil
}

// Send gives each name as it is now. If that is not as the log has it, the name will be logged again, even if it changes back.
func (b Batch) Send(w io.Writer) error {
	h, entries := b.hub, make([]files.Entry, len(b.names))
	for i, name := range b.names {
		var err error
		// Its folder may have become a link.
		if entries[i] = (files.Entry{Name: name, Mark: files.Deleted}); h.leadsTo(name) {
			if entries[i], err = h.describe(name); err != nil {
				return err
			}
		}
	}
	return h.writeBatch(w, entries, func(entry files.Entry) {
		h.mu.Lock()
		defer h.mu.Unlock()
		if stamp, _ := h.stampOf(entry.Name); stamp != entry.Stamp {
			h.note(files.Entry{Name: entry.Name})
			h.putOff([]files.Entry{entry})
		}
	})
}

func (h *Hub) leadsTo(name string) bool {
	for name = path.Dir(name); name != "."; name = path.Dir(name) {
		if folder, err := h.describe(name); err == nil && !folder.Mode.IsDir() {
			return false
		}
	}
	return true
}

// Behind returns the copies that lack changes up to a number, and when to ask again.
func (h *Hub) Behind(sequence int64) (behind []Origin, news <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for copied, has := range h.copies {
		if has < sequence {
			behind = append(behind, copied)
		}
	}
	return behind, h.news
}

// End has the hub take no more changes, and returns its clashes in the order of their names.
func (h *Hub) End() []Clash {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	clashes := slices.SortedFunc(maps.Values(h.clashes), func(a, b Clash) int { return cmp.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(clashes, func(clash Clash) bool { return !h.leadsTo(clash.Name) })
}
