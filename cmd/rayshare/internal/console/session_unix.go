//go:build unix

package console

import "syscall"

// OwnSession keeps a child out of reach of a signal to this process's group.
func OwnSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
