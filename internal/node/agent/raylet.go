package agent

import (
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/rayshare/rayshare/internal/node/proc"
	"github.com/rayshare/rayshare/internal/node/serve"
)

// awaitRaylet returns once Ray has started on this node, and so once the container's own set-up is done.
func (a *Agent) awaitRaylet() proc.Raylet {
	for {
		if raylet, found := proc.FindRaylet(); found || !serve.Pause(a.ctx, 250*time.Millisecond, nil) {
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
