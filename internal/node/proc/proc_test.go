package proc

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestContainerMemory(t *testing.T) {
	const machine = "MemTotal:       1000 kB\nMemFree: 1 kB\nMemAvailable:    400 kB\n"
	for name, c := range map[string]struct {
		group       map[string]string
		used, limit int64
	}{
		"v2": {map[string]string{"memory.max": "500\n", "memory.current": "300\n",
			"memory.stat": "anon 1\ninactive_file 20\nactive_file 30\n"}, 250, 500},
		"v1": {map[string]string{"memory/memory.limit_in_bytes": "500\n", "memory/memory.usage_in_bytes": "300\n",
			"memory/memory.stat": "inactive_file 1\ntotal_inactive_file 20\ntotal_active_file 30\n"}, 250, 500},
		"v2, unlimited": {map[string]string{"memory.max": "max\n"}, 600 << 10, 1000 << 10},
		"v1, unlimited": {map[string]string{"memory/memory.limit_in_bytes": "9223372036854771712\n"}, 600 << 10, 1000 << 10},
	} {
		root := t.TempDir()
		c.group["../../../proc/meminfo"] = machine
		for file, text := range c.group {
			path := filepath.Join(root, "sys/fs/cgroup", file)
			require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o750))
			require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		}
		used, limit := containerMemory(root)
		assert.Equal(t, []int64{c.used, c.limit}, []int64{used, limit}, name)
	}
}
