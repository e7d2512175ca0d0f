package manifest

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/rayshare/rayshare/sharing"
)

// poolLike matches keys that are further from the pool label than a slip of the finger, but mean it.
var poolLike = regexp.MustCompile(`(?i)^ray.?share.*pools?$`)

// runMetadata are the places from which the engines take a run's labels.
var runMetadata = [][]string{{"metadata"}, {"spec", "workflowMetadata"}, {"spec", "workflowSpec", "workflowMetadata"}}

// poolWarnings finds pool labels that rayshare will not see. Each run would get a cluster of its own.
func poolWarnings(document *yaml.Node) []string {
	var warnings []string
	warn := func(place []string, part, key, advice string) {
		warnings = append(warnings, fmt.Sprintf("%s.%s[%s]: %s", strings.Join(place, "."), part, key, advice))
	}
	for _, place := range runMetadata {
		metadata := Get(document, place...)
		for _, part := range []string{"labels", "labelsFrom"} {
			for key := range Entries(Get(metadata, part)) {
				if key != sharing.PoolLabel && (isNear(key, sharing.PoolLabel) || poolLike.MatchString(key)) {
					warn(place, part, key, fmt.Sprintf("did you mean %q?", sharing.PoolLabel))
				}
			}
		}
		if Get(metadata, "annotations", sharing.PoolLabel) != nil && !hasPool(document, runMetadata) {
			warn(place, "annotations", sharing.PoolLabel, "has no effect here; make it a label")
		}
	}
	// Tekton hands an object's own labels on to its runs, and Argo does not.
	if kind := Text(document, "kind"); (kind == "CronWorkflow" || strings.HasSuffix(kind, "WorkflowTemplate")) &&
		hasPool(document, runMetadata[:1]) && !hasPool(document, runMetadata[1:]) {
		warn(runMetadata[0], "labels", sharing.PoolLabel, "has no effect here; put it under spec.workflowMetadata.labels")
	}
	return warnings
}

func hasPool(document *yaml.Node, places [][]string) bool {
	return slices.ContainsFunc(places, func(place []string) bool {
		metadata := Get(document, place...)
		return Get(metadata, "labels", sharing.PoolLabel) != nil || Get(metadata, "labelsFrom", sharing.PoolLabel) != nil
	})
}

// isRunWithoutPool reports whether a document is a run whose labels are all here, and has no pool label.
func isRunWithoutPool(document *yaml.Node) bool {
	return slices.Contains([]string{"Workflow", "CronWorkflow", "PipelineRun", "TaskRun"}, Text(document, "kind")) && !hasPool(document, runMetadata)
}
