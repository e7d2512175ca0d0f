package snapshot

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
)

const interval = 30 * time.Second

// trainer overwrites the same files for each checkpoint. It has also written one at its start.
type trainer struct {
	files                int
	start, within, cycle time.Duration
	// cut is how long the head takes to copy a snapshot.
	cut time.Duration
}

// at returns its folder. A file's size is the number of its checkpoint.
func (j trainer) at(now time.Duration) []files.Entry {
	entries := []files.Entry{{Name: "parameters"}}
	for i := range j.files {
		if since := now - j.start - time.Duration(i)*j.within; since >= 0 {
			number := int64(since/j.cycle) + 1
			entries = append(entries, files.Entry{Name: string(rune('a' + i)), Size: number, Stamp: files.Stamp{Size: number}})
		}
	}
	return entries
}

// saves plays ten minutes, and returns the longest time for which a change stayed unsaved.
func (j trainer) saves(check func(saved []node.File)) (longest time.Duration) {
	var watch Watch
	var waited time.Duration
	wish, zero := node.SnapshotWish{Patience: interval / 2}, time.Now()
	for now := time.Duration(0); now < 10*time.Minute; now += scanPause {
		if digestOf(j.at(now)) != wish.Known {
			waited += scanPause
		}
		if snapshot, _ := watch.judge(j.at(now), wish, zero.Add(now)); snapshot.Digest != "" {
			if now += j.cut; digestOf(j.at(now)) == snapshot.Digest {
				check(snapshot.Files[1:])
				wish.Known, waited = snapshot.Digest, 0
			}
		}
		longest = max(longest, waited)
	}
	return longest
}

func TestPausesWithinACheckpointDoNotSplitIt(t *testing.T) {
	const s = time.Second
	for name, j := range map[string]trainer{
		"long epochs":          {files: 2, start: 40 * s, within: 3 * s, cycle: 60 * s},
		"a slow gathering":     {files: 5, start: 40 * s, within: 3 * s, cycle: 90 * s},
		"one long pause":       {files: 2, start: 40 * s, within: 14 * s, cycle: 300 * s},
		"short epochs":         {files: 2, start: 40 * s, within: 3 * s, cycle: 11 * s},
		"it begins when due":   {files: 2, start: 13 * s, within: 4 * s, cycle: 60 * s},
		"short after a pause":  {files: 2, start: 12 * s, within: s / 5, cycle: s},
		"epochs of 16 seconds": {files: 2, start: 40 * s, within: 3 * s, cycle: 16 * s, cut: 2 * s},
	} {
		t.Run(name, func(t *testing.T) {
			whole := 0
			longest := j.saves(func(saved []node.File) {
				if len(saved) > 0 {
					require.Len(t, saved, j.files)
					require.Equal(t, saved[0].Size, saved[j.files-1].Size, "the first file and the last are of one checkpoint")
					whole++
				}
			})
			assert.Positive(t, whole)
			assert.LessOrEqual(t, longest, interval)
		})
	}
}

func TestCheckpointThatTakesLongToCopyIsStillSaved(t *testing.T) {
	j := trainer{files: 1, cycle: 20 * time.Second, cut: 12 * time.Second}
	assert.LessOrEqual(t, j.saves(func([]node.File) {}), interval)
}
