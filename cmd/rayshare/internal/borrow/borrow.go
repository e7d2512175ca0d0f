// Package borrow runs a command with a cluster that it reaches on the loopback address.
package borrow

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/node/install"
)

// killDelay is how long a command gets to end after SIGTERM, once its cluster is no longer its own.
const killDelay = 10 * time.Second

//go:embed sitecustomize.py
var siteCustomize []byte

// Run runs a command to its end, passes signals on to it, and returns its exit code. It ends the command once lost is closed.
func Run(command *exec.Cmd, loan engine.Loan, lost <-chan struct{}) (code int, err error) {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	dashboard, err := serveDashboard(ctx, loan)
	if err != nil {
		return 0, err
	}
	client, err := forward(ctx, loan.Client)
	if err != nil {
		return 0, err
	}
	modules, err := makeFolder()
	if err != nil {
		return 0, fmt.Errorf("the command needs two small files, without which what it starts would outlast it; "+
			"set TMPDIR to a folder that can be written: %w", err)
	}
	defer os.RemoveAll(modules) //nolint:errcheck // they are small
	for name, text := range map[string][]byte{"sitecustomize.py": siteCustomize, "rayshare_imports.py": install.ImportHooks} {
		if err := os.WriteFile(filepath.Join(modules, name), text, 0o600); err != nil {
			return 0, err
		}
	}
	command.Env = append(command.Environ(), variables(loan, dashboard, client)...)
	command.Env = append(command.Env, "PYTHONPATH="+strings.TrimSuffix(modules+":"+os.Getenv("PYTHONPATH"), ":"))
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(signals)
	if err := command.Start(); err != nil {
		return 0, err
	}
	go pass(ctx, command.Process, signals, lost)
	// The exit code says what there is to say.
	_ = command.Wait()
	if status, ok := command.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return engine.SignalCode(status.Signal()), nil
	}
	return command.ProcessState.ExitCode(), nil
}

func makeFolder() (string, error) {
	folder, err := os.MkdirTemp("", "rayshare-exec-")
	if err == nil {
		return folder, nil
	}
	// A container whose files are read-only still has this.
	folder, shmErr := os.MkdirTemp("/dev/shm", "rayshare-exec-")
	if shmErr != nil {
		return "", err
	}
	return folder, nil
}

func variables(loan engine.Loan, dashboard, client net.Addr) []string {
	//nolint:errchkjson // it has been encoded before
	told, _ := json.Marshal(map[string]any{"cluster": loan.Cluster, "ray": loan.Ray, "runtime_env": loan.RuntimeEnv,
		"metadata": loan.Metadata})
	mode := "token"
	if loan.Token == "" {
		mode = "disabled"
	}
	return []string{
		"RAY_ADDRESS=ray://" + client.String(), "RAY_API_SERVER_ADDRESS=http://" + dashboard.String(),
		spec.AuthModeVariable + "=" + mode, spec.TokenVariable + "=" + loan.Token, "RAYSHARE_LOAN=" + string(told),
	}
}

func pass(ctx context.Context, command *os.Process, signals <-chan os.Signal, lost <-chan struct{}) {
	// A terminal sends its keys' signals to the command too.
	group, err := unix.IoctlGetInt(int(os.Stdin.Fd()), unix.TIOCGPGRP)
	fromKeys := err == nil && group == syscall.Getpgrp()
	var kill <-chan time.Time
	for {
		// Each fails only if the command has ended.
		select {
		case <-ctx.Done():
			return
		case received := <-signals:
			if !fromKeys || received != syscall.SIGINT && received != syscall.SIGQUIT {
				_ = command.Signal(received)
			}
		case <-lost:
			_ = command.Signal(syscall.SIGTERM)
			lost, kill = nil, time.After(killDelay)
		case <-kill:
			_ = command.Kill()
		}
	}
}
