package files

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The node agent's tests check the merge against a model, with real folders. These are the rows that need a node to go, or a file in a folder's place.
func TestMerge(t *testing.T) {
	// The link's target stands for a file's bytes.
	file := func(name, text string) Entry { return Entry{Name: name, Link: text} }
	folder := func(name string) Entry { return Entry{Name: name, Mode: FolderMode} }
	marked := func(entry Entry, mark Mark) Entry {
		entry.Mark = mark
		return entry
	}
	for name, c := range map[string]struct {
		given, a, b, want []Entry
		clashes           []Clash
	}{
		"unsent":                    {[]Entry{file("x", "old")}, []Entry{marked(file("x", ""), Unsent)}, nil, nil, []Clash{{"x", "a", ""}}},
		"unsent, and written again": {nil, []Entry{marked(file("x", ""), Unsent)}, []Entry{file("x", "new")}, []Entry{file("x", "new")}, nil},
		"found, and written":        {nil, []Entry{marked(file("x", "old"), Given)}, []Entry{file("x", "new")}, []Entry{file("x", "new")}, nil},
		"found, and deleted":        {nil, []Entry{marked(file("x", "old"), Given)}, []Entry{marked(file("x", ""), Deleted)}, nil, nil},
		"a file and a folder":       {nil, []Entry{file("x", "")}, []Entry{folder("x"), file("x/y", "")}, []Entry{file("x", "")}, []Clash{{"x", "a", "b"}}},
		"a file for a given folder": {[]Entry{folder("x")}, []Entry{file("x", "")}, []Entry{file("x/y", "")}, []Entry{file("x", "")}, []Clash{{"x", "a", "b"}}},
		"into a deleted folder":     {[]Entry{folder("x")}, []Entry{marked(file("x", ""), Deleted)}, []Entry{file("x/y", "")}, []Entry{folder("x"), file("x/y", "")}, nil},
	} {
		changes := func(node string, entries []Entry) Changes {
			byName := map[string]Entry{}
			for _, entry := range entries {
				byName[entry.Name] = entry
			}
			return Changes{node, byName}
		}
		tree, clashes, err := Merge(c.given, []Changes{changes("a", c.a), changes("b", c.b)}, SameContents)
		require.NoError(t, err)
		assert.Equal(t, c.want, tree, name)
		assert.Equal(t, c.clashes, clashes, name)
	}
}
