package agent

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// process is told from a later one with its ID by when it started.
type process struct {
	id      int
	started string
}

// findProcess returns the zero value for one that has ended.
func findProcess(id int) process {
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(id) + "/stat")
	// The fields follow its name, which may hold anything.
	const state, started = 0, 19
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) <= started || fields[state] == "Z" || fields[state] == "X" {
		return process{}
	}
	return process{id, fields[started]}
}

func (p process) ended() bool { return p == process{} || findProcess(p.id) != p }

func (p process) kill() {
	if !p.ended() {
		// It may have ended since.
		_ = syscall.Kill(p.id, syscall.SIGKILL)
	}
}

// beingWritten returns the files that any process of this user has open for writing.
func beingWritten() map[string]bool {
	open := map[string]bool{}
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, descriptor := range descriptors {
		// The link's permissions say how the file was opened.
		if info, err := os.Lstat(descriptor); err == nil && info.Mode()&0o200 != 0 {
			if file, err := os.Readlink(descriptor); err == nil {
				open[file] = true
			}
		}
	}
	return open
}
