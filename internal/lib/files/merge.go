package files

import (
	"maps"
	"path"
	"slices"
)

// Changes is what a job has done to a tree on one node.
type Changes struct {
	Node    string
	Entries map[string]Entry
}

// Clash is a name for which a merge has no one answer.
type Clash struct {
	Name string
	// Node and Other have written different things. If Other is empty, Node has not sent its file, and no other has one.
	Node, Other string
}

// Merge makes one tree of what a job was given and what it has done on each node. What is written wins over what
// is given or deleted, and where there is a clash, the earlier node's version stands. Each entry comes after its folder.
func Merge(given []Entry, nodes []Changes, same func(a, b Entry) (bool, error)) ([]Entry, []Clash, error) {
	m := merger{same: same, given: map[string]Entry{}, writers: map[string]string{}}
	for _, entry := range given {
		m.given[entry.Name] = entry
	}
	each := func(mark Mark, do func(node string, entry Entry) error) error {
		for _, node := range nodes {
			for _, entry := range sorted(node.Entries) {
				if entry.Mark != mark {
					continue
				}
				if err := do(node.Node, entry); err != nil {
					return err
				}
			}
		}
		return nil
	}
	_ = each(Given, func(_ string, entry Entry) error {
		m.given[entry.Name] = entry
		return nil
	})
	m.tree = maps.Clone(m.given)
	for _, mark := range []Mark{Deleted, Unsent} {
		_ = each(mark, func(_ string, entry Entry) error {
			delete(m.tree, entry.Name)
			return nil
		})
	}
	if err := each(Written, m.write); err != nil {
		return nil, nil, err
	}
	_ = each(Unsent, func(node string, entry Entry) error {
		if m.writers[entry.Name] == "" {
			m.clashes = append(m.clashes, Clash{Name: entry.Name, Node: node})
		}
		return nil
	})
	return m.whole(), m.clashes, nil
}

type merger struct {
	same        func(a, b Entry) (bool, error)
	given, tree map[string]Entry
	// writers has the node whose entry is in the tree, unless that is the given one.
	writers map[string]string
	clashes []Clash
}

func (m *merger) write(node string, entry Entry) error {
	if other := m.writers[entry.Name]; other != "" {
		earlier := m.tree[entry.Name]
		if same, err := m.same(earlier, entry); same || err != nil {
			return err
		}
		// A file that was only touched, or written again as it was, is still as it was given.
		if same, err := m.asGiven(entry); same || err != nil {
			return err
		}
		if same, err := m.asGiven(earlier); err != nil {
			return err
		} else if !same {
			m.clashes = append(m.clashes, Clash{entry.Name, other, node})
			return nil
		}
	}
	m.tree[entry.Name], m.writers[entry.Name] = entry, node
	return nil
}

func (m *merger) asGiven(entry Entry) (bool, error) {
	given, found := m.given[entry.Name]
	if !found {
		return false, nil
	}
	return m.same(given, entry)
}

// whole gives each entry its folders, which a node may have deleted or replaced.
func (m *merger) whole() []Entry {
	for _, entry := range sorted(m.tree) {
		var missing []string
		for parent := path.Dir(entry.Name); parent != "."; parent = path.Dir(parent) {
			folder, found := m.tree[parent]
			if !found {
				missing = append(missing, parent)
			} else if !folder.Mode.IsDir() {
				if writer := m.writers[entry.Name]; writer != "" && m.writers[parent] != "" && !slices.ContainsFunc(m.clashes, func(c Clash) bool { return c.Name == parent }) {
					m.clashes = append(m.clashes, Clash{parent, m.writers[parent], writer})
				}
				missing = nil
				delete(m.tree, entry.Name)
				break
			}
		}
		for _, name := range missing {
			m.tree[name] = Entry{Name: name, Mode: FolderMode, ModTime: entry.ModTime}
		}
	}
	for name, entry := range m.tree {
		entry.Mark = Written
		m.tree[name] = entry
	}
	return sorted(m.tree)
}
