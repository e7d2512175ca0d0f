package storage

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestPartThatComesEarlyLeavesRoomForThoseBeforeIt(t *testing.T) {
	d := &Disk{Folder: t.TempDir(), Limit: 20 << 20}
	require.NoError(t, writeAt(filepath.Join(d.Folder, "upload"), 14<<20, make([]byte, 1<<20)))
	assert.InDelta(t, 18<<20, d.Room(0), 1<<20)
}
