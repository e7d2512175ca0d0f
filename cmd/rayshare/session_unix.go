//go:build unix

package main

import "syscall"

// ownSession keeps a child out of reach of a signal to this process's group.
func ownSession() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
