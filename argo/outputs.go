package argo

import (
	"context"
	"errors"
	"fmt"
	"slices"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/argo/artifacts"
	"github.com/rayshare/rayshare/argo/workflows"
	"github.com/rayshare/rayshare/internal/artifact"
)

// exportOutputs writes to the workflow what Argo does for a pod as soon as it ends: the outputs that have a globalName,
// and the artifacts for artifact GC. For a plugin node it does the first only at the end of a DAG, and the second never.
// It returns the nodes that must not end yet, since Argo has not taken their artifacts.
func exportOutputs(ctx context.Context, c client.Client, cached *wfv1.Workflow, results map[string]*wfv1.NodeResult,
	stored map[string][]artifact.Artifact) (early []string, err error) {
	var globals wfv1.Outputs
	collected := map[string]wfv1.Artifacts{}
	for id, result := range results {
		if result == nil || result.Outputs == nil {
			continue
		}
		for _, parameter := range result.Outputs.Parameters {
			if parameter.GlobalName != "" {
				globals.Parameters = append(globals.Parameters, wfv1.Parameter{Name: parameter.GlobalName, Value: parameter.Value})
			}
		}
		for _, artifact := range result.Outputs.Artifacts {
			if artifact.GlobalName != "" {
				artifact.Name, artifact.GlobalName, artifact.Path = artifact.GlobalName, "", ""
				globals.Artifacts = append(globals.Artifacts, artifact)
			}
		}
		found, spared := artifacts.ToCollect(cached, result.Outputs.Artifacts, stored[id])
		if len(found) > 0 {
			collected[id] = found
		}
		if len(spared) > 0 {
			noted := *result
			noted.Message += fmt.Sprintf("\nArtifact GC will not delete %q: others' files may lie under the same key, "+
				"and its own are unknown or too many to list. Give it no key, or an archive.", spared)
			results[id] = &noted
		}
	}
	if !globals.HasOutputs() && len(collected) == 0 {
		return nil, nil
	}
	listings := map[string]artifacts.Listing{}
	edit := func(collected map[string]wfv1.Artifacts) error {
		clear(listings)
		return workflows.Edit(ctx, c, client.ObjectKeyFromObject(cached), func(wf *wfv1.Workflow) (bool, error) {
			addGlobals(wf, globals)
			for id, found := range collected {
				listings[id] = artifacts.ShowToCollector(wf, id, found)
			}
			return true, nil
		})
	}
	if err = edit(collected); errors.Is(err, workflows.ErrTooLarge) {
		err = edit(nil)
	}
	for id := range collected {
		switch listings[id] {
		case artifacts.Unlisted:
			results[id].Message += fmt.Sprintf("\nArtifact GC will not delete its artifacts: node %s is offloaded, too large to list, "+
				"or has an inline template.", id)
		case artifacts.Written:
			early = append(early, id)
		case artifacts.Taken:
		}
	}
	return early, err
}

func addGlobals(wf *wfv1.Workflow, globals wfv1.Outputs) {
	if wf.Status.Outputs == nil && globals.HasOutputs() {
		wf.Status.Outputs = &wfv1.Outputs{}
	}
	outputs := wf.Status.Outputs
	for _, global := range globals.Parameters {
		outputs.Parameters = append(slices.DeleteFunc(outputs.Parameters,
			func(other wfv1.Parameter) bool { return other.Name == global.Name }), global)
	}
	for _, global := range globals.Artifacts {
		outputs.Artifacts = append(slices.DeleteFunc(outputs.Artifacts, func(other wfv1.Artifact) bool { return other.Name == global.Name }),
			global)
	}
}
