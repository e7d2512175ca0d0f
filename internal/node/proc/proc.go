// Package proc reads what Linux tells about a container's processes and memory.
package proc

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// tick is the unit of the times in /proc.
const tick = 10 * time.Millisecond

// Process is told from a later one with its ID by when it started. The zero value has ended.
type Process struct {
	ID      int
	started int64
}

func read(path string) string {
	// What is not there has ended, or is not on this system.
	text, _ := os.ReadFile(path)
	return string(text)
}

func (p Process) path(name string) string { return "/proc/" + strconv.Itoa(p.ID) + "/" + name }

// number returns the one that follows a label at the start of a line, or 0.
func number(text, label string) (value int64) {
	if _, rest, found := strings.Cut("\n"+text, "\n"+label); found {
		word, _, _ := strings.Cut(strings.TrimSpace(rest), "\n")
		word, _, _ = strings.Cut(word, " ")
		value, _ = strconv.ParseInt(word, 10, 64)
	}
	return value
}

func find(id int) (p Process, parent int) {
	stat := read(Process{ID: id}.path("stat"))
	// The fields follow its name, which may hold anything.
	const stateField, parentField, startedField = 0, 1, 19
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startedField || fields[stateField] == "Z" || fields[stateField] == "X" {
		return Process{}, 0
	}
	return Process{id, number(fields[startedField], "")}, int(number(fields[parentField], ""))
}

// Find returns the process that has an ID now.
func Find(id int) Process {
	p, _ := find(id)
	return p
}

// Tree has the children of each process, by its ID.
type Tree map[int][]Process

// ReadTree returns all that live.
func ReadTree() Tree {
	tree := Tree{}
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		if id, err := strconv.Atoi(entry.Name()); err == nil {
			if p, parent := find(id); p.ID != 0 {
				tree[parent] = append(tree[parent], p)
			}
		}
	}
	return tree
}

// Below returns the descendants of a process, each after its parent.
func (t Tree) Below(id int) (below []Process) {
	for _, child := range t[id] {
		below = append(append(below, child), t.Below(child.ID)...)
	}
	return below
}

// Ended reports whether it is gone, or a zombie.
func (p Process) Ended() bool { return p == Process{} || Find(p.ID) != p }

// Kill sends it SIGKILL.
func (p Process) Kill() {
	if !p.Ended() {
		// It may have ended since.
		_ = syscall.Kill(p.ID, syscall.SIGKILL)
	}
}

// Started returns when it did.
func (p Process) Started() time.Time {
	seconds, _, _ := strings.Cut(read("/proc/uptime"), " ")
	uptime, _ := time.ParseDuration(seconds + "s")
	return time.Now().Add(time.Duration(p.started)*tick - uptime)
}

// Command returns its arguments, or the title that it has given itself.
func (p Process) Command() []string {
	return strings.Split(strings.TrimRight(read(p.path("cmdline")), "\x00"), "\x00")
}

// Memory returns the bytes that its end would free.
func (p Process) Memory() int64 { return number(read(p.path("status")), "RssAnon:") << 10 }

// Mark returns what SetMark has given it or one of its ancestors, or 0.
func (p Process) Mark() int64 { return number(read(p.path("limits")), "Max resident set") }

// Ending reports whether it has begun to end, which takes its memory first and then closes its files.
func (p Process) Ending() bool { return p.Ended() || read(p.path("cmdline")) == "" }

// Writing returns the files that it has open for writing.
func (p Process) Writing() []string { return slices.Collect(maps.Keys(openForWriting(p.path("fd/*")))) }

// BeingWritten returns the files that any process of this user has open for writing.
func BeingWritten() map[string]bool {
	open := map[string]bool{}
	for file := range openForWriting(allDescriptors) {
		open[file] = true
	}
	return open
}

// Writers returns a process for each of those.
func Writers() map[string]Process {
	writers, found := map[string]Process{}, map[int]Process{}
	for file, id := range openForWriting(allDescriptors) {
		if _, known := found[id]; !known {
			found[id] = Find(id)
		}
		writers[file] = found[id]
	}
	return writers
}

const allDescriptors = "/proc/[0-9]*/fd/*"

// openForWriting returns the ID of a process for each file.
func openForWriting(pattern string) map[string]int {
	open := map[string]int{}
	descriptors, _ := filepath.Glob(pattern)
	for _, descriptor := range descriptors {
		// The link's permissions say how the file was opened.
		if info, err := os.Lstat(descriptor); err == nil && info.Mode()&0o200 != 0 {
			if file, err := os.Readlink(descriptor); err == nil {
				open[file], _ = strconv.Atoi(strings.Split(descriptor, "/")[2])
			}
		}
	}
	return open
}
