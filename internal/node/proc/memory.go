package proc

// ContainerMemory returns the bytes that the container cannot give back, and the most that it can have.
// It reads the files by which Ray decides to kill jobs.
func ContainerMemory() (used, limit int64) { return containerMemory("") }

func containerMemory(root string) (used, limit int64) {
	machine, group := read(root+"/proc/meminfo"), root+"/sys/fs/cgroup/"
	total := number(machine, "MemTotal:") << 10
	for _, version := range []struct{ limit, usage, stat, prefix string }{
		{"memory.max", "memory.current", "memory.stat", ""},
		{"memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes", "memory/memory.stat", "total_"},
	} {
		if limit = number(read(group+version.limit), ""); limit > 0 && limit < total {
			stat := read(group + version.stat)
			return number(read(group+version.usage), "") - number(stat, version.prefix+"inactive_file ") - number(stat,
				version.prefix+"active_file "), limit
		}
	}
	return total - number(machine, "MemAvailable:")<<10, total
}
