package manifest

import (
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/internal/strict"
	"github.com/rayshare/rayshare/internal/strict/yamlnode"
	"github.com/rayshare/rayshare/sharing"
)

// poolLike matches keys that are further from the pool label than a slip of the finger, but mean it.
var poolLike = regexp.MustCompile(`(?i)^ray.?share.*pools?$`)

// poolWarnings finds pool labels that rayshare will not see. Each run would get a cluster of its own.
func poolWarnings(document *yaml.Node, runMetadata [][]string) []string {
	var warnings []string
	warn := func(place []string, part, key, advice string) {
		warnings = append(warnings, fmt.Sprintf("%s.%s[%s]: %s", strings.Join(place, "."), part, key, advice))
	}
	for _, place := range runMetadata {
		metadata := yamlnode.Get(document, place...)
		for _, part := range []string{"labels", "labelsFrom"} {
			for key := range yamlnode.Entries(yamlnode.Get(metadata, part)) {
				if key != sharing.PoolLabel && (strict.IsNear(key, sharing.PoolLabel) || poolLike.MatchString(key)) {
					warn(place, part, key, fmt.Sprintf("did you mean %q?", sharing.PoolLabel))
				}
			}
		}
		if yamlnode.Get(metadata, "annotations", sharing.PoolLabel) != nil && !registry.HasPool(document, runMetadata...) {
			warn(place, "annotations", sharing.PoolLabel, "has no effect here; make it a label")
		}
	}
	return warnings
}
