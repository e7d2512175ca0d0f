package listing

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"github.com/rayshare/rayshare/internal/files"
)

// Mounts returns where this process has something mounted.
func Mounts() (points []string) {
	table, _ := os.ReadFile("/proc/self/mounts")
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 1 {
			// The kernel writes a space as \040.
			point, _ := strconv.Unquote(`"` + strings.ReplaceAll(fields[1], `"`, `\"`) + `"`)
			points = append(points, point)
		}
	}
	return points
}

// Remove deletes a tree unless one of the mounts is in it.
func Remove(path string, mounts []string) error {
	for _, mount := range mounts {
		if _, inside := files.Within(path, mount); inside {
			return fmt.Errorf("something is mounted at %q", mount)
		}
	}
	return files.Remove(path)
}
