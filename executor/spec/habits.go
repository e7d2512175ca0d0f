package spec

import "github.com/rayshare/rayshare/internal/strict"

// People write a container's fields first.
func init() {
	const entrypoint = "write the whole shell line as entrypoint"
	strict.Expect[Spec](map[string]string{
		"image":           "use cluster.image",
		"command":         entrypoint,
		"args":            entrypoint,
		"source":          "use python for Python, and entrypoint for a shell script",
		"resources":       "use cluster.head.resources and cluster.workers[].resources, or driver for what Ray reserves for the entrypoint",
		"volumeMounts":    "use cluster.volumeMounts, with cluster.volumes",
		"workingDir":      "use runtimeEnv.working_dir, or cd in the entrypoint",
		"securityContext": "use cluster.containerSecurityContext",
	})
}
