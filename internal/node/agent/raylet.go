package agent

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/rayshare/rayshare/internal/node/proc"
	"github.com/rayshare/rayshare/internal/node/serve"
)

// Raylet is what the command line of Ray's main process says about a node.
type Raylet struct {
	// Node is Ray's ID of it, GCS an address, Temp the folder of Ray's own files, and Python the environment that it is installed in.
	Node, GCS, Temp, Python string
}

func findRaylet() (raylet Raylet, found bool) {
	for _, p := range proc.ReadTree().Below(os.Getpid()) {
		command, flags := p.Command(), map[string]string{}
		if filepath.Base(command[0]) != "raylet" {
			continue
		}
		for _, argument := range command {
			name, value, _ := strings.Cut(argument, "=")
			flags[name] = value
		}
		python, _, _ := strings.Cut(strings.Replace(command[0], "/lib64/", "/lib/", 1), "/lib/python")
		return Raylet{Python: python, Node: flags["--node_id"], GCS: flags["--gcs-address"], Temp: flags["--temp_dir"]}, true
	}
	return raylet, false
}

// awaitRaylet returns once Ray has started on this node, and so once the container's own set-up is done.
func (a *Agent) awaitRaylet() Raylet {
	for {
		if raylet, found := findRaylet(); found || !serve.Pause(a.ctx, 250*time.Millisecond, nil) {
			return raylet
		}
	}
}

// dropOldLogs removes Ray's debug logs of processes that have long ended. Every job adds some, and Ray removes none.
func (a *Agent) dropOldLogs() {
	for serve.Pause(a.ctx, 10*time.Minute, nil) {
		logs, _ := filepath.Glob(filepath.Join(a.raylet().Temp, "session_latest/logs/python-core-*_*.log"))
		for _, log := range logs {
			process := strings.TrimSuffix(log[strings.LastIndexByte(log, '_')+1:], ".log")
			_, ended := os.Stat("/proc/" + process)
			if info, err := os.Stat(log); ended != nil && err == nil && time.Since(info.ModTime()) > time.Hour {
				_ = os.Remove(log)
			}
		}
	}
}
