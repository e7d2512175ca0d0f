//go:build !unix

package console

import "syscall"

// OwnSession is only for Unix.
func OwnSession() *syscall.SysProcAttr { return nil }
