package agent

import (
	"os"

	"github.com/rayshare/rayshare/internal/lib/files"
	"github.com/rayshare/rayshare/internal/lib/node"
)

// changeLog is what a job has done in one folder on one node: the last word on each name. An output's
// names begin with its number. The bytes stay in the packs that they came in.
type changeLog struct {
	number  int64
	entries map[string]files.Entry
	// uses counts the entries in each pack.
	uses map[string]int
}

func (m *member) log(folder string) *changeLog {
	if m.logs[folder] == nil {
		m.logs[folder] = &changeLog{entries: map[string]files.Entry{}, uses: map[string]int{}}
	}
	return m.logs[folder]
}

// apply returns the entries that the new ones have outdated, and the packs that hold nothing else.
func (l *changeLog) apply(entries []files.Entry) (outdated []files.Entry, unused []string) {
	for _, entry := range entries {
		l.uses[entry.Source]++
		if old, found := l.entries[entry.Name]; found {
			outdated = append(outdated, old)
			if l.uses[old.Source]--; l.uses[old.Source] == 0 {
				delete(l.uses, old.Source)
				unused = append(unused, old.Source)
			}
		}
		l.entries[entry.Name] = entry
	}
	return outdated, unused
}

func (h *head) commitChanges(id, nodeID string, commit node.Commit) error {
	return h.commit(id, commit, func(file string) error {
		entries, err := files.Index(file)
		if err != nil {
			return err
		}
		var outdated []files.Entry
		unused := []string{file}
		err = h.withLive(id, func(j *headJob) error {
			// One that comes late is outdated, or its node was given up and the outputs are being read.
			if log := j.member(nodeID).log(commit.Folder); commit.Number > log.number && !j.closed {
				log.number = commit.Number
				outdated, unused = log.apply(entries)
			}
			return nil
		})
		// A checkpoint that is written again and again must not fill the disk. What stays goes with the job's folder.
		for _, pack := range unused {
			_ = os.Remove(pack)
		}
		for _, entry := range outdated {
			discard(entry)
		}
		return err
	})
}

// adopt takes the head's own changes, which are read where the job has left them.
func (h *head) adopt(id, folder string, entries []files.Entry) error {
	return h.withLive(id, func(j *headJob) error {
		if !j.closed {
			j.member(h.id).log(folder).apply(entries)
		}
		return nil
	})
}
