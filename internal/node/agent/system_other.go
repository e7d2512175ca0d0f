//go:build !linux

package agent

import (
	"errors"

	"github.com/rayshare/rayshare/internal/files"
)

func discard(files.Entry) {}

func hideMemory() error { return errors.New("the node agent runs on Linux") }
