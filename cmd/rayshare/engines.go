package main

// Each engine registers itself.
import (
	_ "github.com/rayshare/rayshare/argo/integration"
	_ "github.com/rayshare/rayshare/tekton/integration"
)
