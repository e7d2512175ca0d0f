//go:build !linux

package proc

import "errors"

// SetMark works only on Linux.
func (Process) SetMark(int64) error { return errors.ErrUnsupported }

// AdoptOrphans works only on Linux.
func AdoptOrphans() error { return errors.ErrUnsupported }
