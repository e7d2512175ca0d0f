package proc

import (
	"os"
	"path/filepath"
	"strings"
)

// Raylet is what the command line of Ray's main process says about a node.
type Raylet struct {
	// Node is Ray's ID of it, GCS an address, Temp the folder of Ray's own files, and Python the environment that it is installed in.
	Node, GCS, Temp, Python string
}

// FindRaylet looks among this process's descendants.
func FindRaylet() (raylet Raylet, found bool) {
	for _, p := range ReadTree().Below(os.Getpid()) {
		command, flags := p.Command(), map[string]string{}
		if filepath.Base(command[0]) != "raylet" {
			continue
		}
		for _, argument := range command {
			name, value, _ := strings.Cut(argument, "=")
			flags[name] = value
		}
		python, _, _ := strings.Cut(strings.Replace(command[0], "/lib64/", "/lib/", 1), "/lib/python")
		return Raylet{Python: python, Node: flags["--node_id"], GCS: flags["--gcs-address"], Temp: flags["--temp_dir"]}, true
	}
	return raylet, false
}
