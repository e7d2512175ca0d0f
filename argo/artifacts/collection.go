package artifacts

import (
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/rayshare/rayshare/internal/artifact"
)

const collectionSuffix = ".artifactGC"

func isCollected(wf *wfv1.Workflow, output wfv1.Artifact) bool {
	effective := &wfv1.Workflow{Spec: wfv1.WorkflowSpec{ArtifactGC: wf.GetExecSpec().ArtifactGC}}
	return effective.GetArtifactGCStrategy(&output) != wfv1.ArtifactGCNever
}

// ToCollect returns what artifact GC may delete of a node's outputs, and the names of those that it has to spare.
// stored says more of each, if the node's job has run.
// Argo deletes all under a key that ends in a slash in S3, and under any in Azure.
// So unless a folder is the node's alone, it gets each file by itself.
func ToCollect(wf *wfv1.Workflow, outputs wfv1.Artifacts, stored []artifact.Artifact) (collected wfv1.Artifacts, spared []string) {
	for _, output := range outputs {
		if !isCollected(wf, output) {
			continue
		}
		var known artifact.Artifact
		if i := slices.IndexFunc(stored, func(a artifact.Artifact) bool { return a.Name == output.Name }); i >= 0 {
			known = stored[i]
		}
		key, _ := output.GetKey()
		add := func(suffix, key string) {
			one := output.DeepCopy()
			if one.Name, one.GlobalName = output.Name+suffix, ""; suffix == "" || one.SetKey(key) == nil {
				collected = append(collected, *one)
			}
		}
		switch single := output.GetArchive().None == nil || output.Name == logName || slices.Equal(known.Files, []string{"."}); {
		case single && !strings.HasSuffix(key, "/"):
			add("", key)
		case known.Exclusive:
			// It may be a file itself. Some S3 servers refuse to delete a folder's key as a file's, and the workflow then stays for ever.
			if len(known.Files) == 0 && !known.Folder || output.S3 == nil {
				add("", key)
			}
			if output.S3 != nil {
				add("-folder", key+"/")
			}
		case !single && len(known.Files) > 0:
			for i, file := range known.Files {
				add("-"+strconv.Itoa(i), path.Join(key, file))
			}
		default:
			spared = append(spared, output.Name)
		}
	}
	return collected, spared
}

// Listing says how far a node's artifacts have come on their way to artifact GC.
type Listing int

const (
	// Unlisted means that the workflow cannot list them.
	Unlisted Listing = iota
	// Written means that the workflow lists them, but Argo may yet drop them.
	Written
	// Taken means that Argo has written the workflow with them.
	Taken
)

// takeTimeout bounds the wait for an Argo that does not show what it has taken.
const takeTimeout = time.Minute

// ShowToCollector lets Argo's artifact GC find the artifacts of a node. Call it until they are no longer Written.
// The GC looks only at nodes of the type Pod, so this adds one below it. That is Skipped: Argo looks for no pod
// then, and the branch keeps the phase of the step.
//
// After a write conflict, Argo caches its own nodes under the latest version, and its next write drops the new one.
// It gives each node that it knows a progress, which shows that this can no longer happen.
func ShowToCollector(wf *wfv1.Workflow, nodeID string, collected wfv1.Artifacts) Listing {
	parent, found := wf.Status.Nodes[nodeID]
	// A node whose template has no name would fail the collection of all others.
	if !found || parent.TemplateName == "" && parent.TemplateRef == nil {
		return Unlisted
	}
	name, now := parent.Name+collectionSuffix, metav1.Now()
	id := wf.NodeID(name)
	if shown := wf.Status.Nodes[id]; slices.Contains(parent.Children, id) &&
		slices.EqualFunc(shown.GetOutputs().GetArtifacts(), collected, sameObject) {
		if shown.Progress == wfv1.ProgressUndefined && now.Sub(shown.StartedAt.Time) < takeTimeout {
			return Written
		}
		return Taken
	}
	wf.Status.Nodes[id] = wfv1.NodeStatus{
		ID: id, Name: name, DisplayName: parent.DisplayName +
			collectionSuffix, Type: wfv1.NodeTypePod, Phase: wfv1.NodeSkipped, BoundaryID: parent.BoundaryID,
		TemplateName: parent.TemplateName, TemplateRef: parent.TemplateRef, TemplateScope: parent.TemplateScope, StartedAt: now, FinishedAt: now,
		Message: "lists the Ray step's artifacts for artifact GC", Outputs: &wfv1.Outputs{Artifacts: collected},
	}
	if !slices.Contains(parent.Children, id) {
		parent.Children = append(parent.Children, id)
		wf.Status.Nodes[nodeID] = parent
	}
	return Written
}

func sameObject(a, b wfv1.Artifact) bool {
	keyA, _ := a.GetKey()
	keyB, _ := b.GetKey()
	return a.Name == b.Name && keyA == keyB && a.Deleted == b.Deleted
}
