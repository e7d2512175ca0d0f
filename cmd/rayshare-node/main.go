// Command rayshare-node is the node agent, which runs on each of Ray's nodes. People do not call it.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"strconv"

	"github.com/rayshare/rayshare/internal/node/agent"
	"github.com/rayshare/rayshare/internal/node/install"
	"github.com/rayshare/rayshare/internal/ray/gcs"
)

const usage = `usage: rayshare-node install FOLDER        copy itself there, in an init container
       rayshare-node bash-env FOLDER       note its image's BASH_ENV there, in another
       rayshare-node await ADDRESS         wait for Ray's head, in KubeRay's init container
       rayshare-node run COMMAND...        serve while the command runs Ray
       rayshare-node enter JSON PID PPID   for Ray's plugin: print the shell lines that start a job's process`

func main() {
	code, err := run(context.Background(), os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, "rayshare-node:", err)
		code = 1
	}
	os.Exit(code)
}

func run(ctx context.Context, args []string) (int, error) {
	self, err := os.Executable()
	if err != nil || len(args) < 2 {
		return 0, errors.Join(err, errors.New(usage))
	}
	switch folder := filepath.Dir(self); {
	case args[0] == "install" && len(args) == 2:
		return 0, install.Into(args[1])
	case args[0] == "bash-env" && len(args) == 2:
		return 0, install.KeepBashEnv(args[1])
	case args[0] == "await" && len(args) == 2:
		return 0, gcs.Await(ctx, args[1])
	case args[0] == "run":
		// It shares the container's memory and CPUs with jobs.
		debug.SetGCPercent(50)
		runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), 4))
		return agent.Run(ctx, folder, args[1:])
	case args[0] == "enter" && len(args) == 4:
		return 0, enter(ctx, agent.Socket(folder), args[1], args[2:])
	}
	return 0, errors.New(usage)
}

func enter(ctx context.Context, socket, description string, processes []string) (err error) {
	entry := agent.Entry{PythonPath: os.Getenv("PYTHONPATH")}
	if err := json.Unmarshal([]byte(description), &entry); err != nil {
		return err
	}
	if entry.Here, err = os.Getwd(); err != nil {
		return err
	}
	entry.Process, _ = strconv.Atoi(processes[0])
	entry.Raylet, _ = strconv.Atoi(processes[1])
	entry.Image, _ = os.Readlink("/proc/" + processes[1] + "/cwd")
	outfit, err := agent.Enter(ctx, socket, entry)
	if err == nil {
		_, err = fmt.Print(outfit.Script())
	}
	return err
}
