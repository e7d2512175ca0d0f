package artifacts

import (
	"slices"
	"strings"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const collectionSuffix = ".artifactGC"

// ToCollect returns the outputs that a workflow's artifactGC applies to.
func ToCollect(wf *wfv1.Workflow, outputs wfv1.Artifacts) (collected wfv1.Artifacts) {
	effective := &wfv1.Workflow{Spec: wfv1.WorkflowSpec{ArtifactGC: wf.GetExecSpec().ArtifactGC}}
	for _, output := range outputs {
		if effective.GetArtifactGCStrategy(&output) == wfv1.ArtifactGCNever {
			continue
		}
		output.GlobalName = ""
		collected = append(collected, output)
		// Argo deletes a folder in S3 only by a key that ends in a slash, and which of the two this is, is not known here.
		if output.S3 != nil && output.GetArchive().None != nil && output.Name != logName && !strings.HasSuffix(output.S3.Key, "/") {
			folder := output.DeepCopy()
			folder.Name, folder.S3.Key = output.Name+"-folder", output.S3.Key+"/"
			collected = append(collected, *folder)
		}
	}
	return collected
}

// ShowToCollector lets Argo's artifact GC find the artifacts of a node, and reports whether the workflow lists that node.
// The GC looks only at nodes of the type Pod, so this adds one below it. That is Skipped: Argo looks for no pod
// then, and the branch keeps the phase of the step.
func ShowToCollector(wf *wfv1.Workflow, nodeID string, collected wfv1.Artifacts) bool {
	parent, found := wf.Status.Nodes[nodeID]
	// A node whose template has no name would fail the collection of all others.
	if !found || parent.TemplateName == "" && parent.TemplateRef == nil {
		return false
	}
	name, now := parent.Name+collectionSuffix, metav1.Now()
	id := wf.NodeID(name)
	wf.Status.Nodes[id] = wfv1.NodeStatus{
		ID: id, Name: name, DisplayName: parent.DisplayName + collectionSuffix, Type: wfv1.NodeTypePod, Phase: wfv1.NodeSkipped, BoundaryID: parent.BoundaryID,
		TemplateName: parent.TemplateName, TemplateRef: parent.TemplateRef, TemplateScope: parent.TemplateScope, StartedAt: now, FinishedAt: now,
		Message: "lists the Ray step's artifacts for artifact GC", Outputs: &wfv1.Outputs{Artifacts: collected},
	}
	if !slices.Contains(parent.Children, id) {
		parent.Children = append(parent.Children, id)
		wf.Status.Nodes[nodeID] = parent
	}
	return true
}
