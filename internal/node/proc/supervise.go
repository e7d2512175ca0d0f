package proc

import (
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

// Supervise runs a command to its end, and passes signals on to it. It reaps orphans too.
func Supervise(command []string, beforeEnd func()) (int, error) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	child := exec.Command(command[0], command[1:]...) //nolint:noctx // it ends by signals alone
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := child.Start(); err != nil {
		return 0, err
	}
	go func() {
		for received := range signals {
			if received == syscall.SIGTERM || received == syscall.SIGINT {
				beforeEnd()
			}
			// It may have ended.
			_ = child.Process.Signal(received)
		}
	}()
	for {
		var status syscall.WaitStatus
		switch id, err := syscall.Wait4(-1, &status, 0, nil); {
		case err != nil && !errors.Is(err, syscall.EINTR):
			return 0, err
		case id != child.Process.Pid:
		case status.Signaled():
			return 128 + int(status.Signal()), nil
		default:
			return status.ExitStatus(), nil
		}
	}
}
