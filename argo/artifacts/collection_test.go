package artifacts

import (
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"

	"github.com/rayshare/rayshare/internal/artifact"
)

func TestCollectorGetsAFolderWholeOnlyIfItIsTheNodesAlone(t *testing.T) {
	wf := &wfv1.Workflow{Spec: wfv1.WorkflowSpec{
		ArtifactGC: &wfv1.WorkflowLevelArtifactGC{ArtifactGC: wfv1.ArtifactGC{Strategy: wfv1.ArtifactGCOnWorkflowDeletion}},
	}}
	for name, c := range map[string]struct {
		key     string
		archive *wfv1.ArchiveStrategy
		known   artifact.Artifact
		keys    []string
	}{
		"an archive":                {key: "reports/a.tgz", keys: []string{"reports/a.tgz"}},
		"an archive under a prefix": {key: "reports/"},
		"its own folder": {"run/pod/out", notArchived(), artifact.Artifact{Exclusive: true, Files: []string{"a"}},
			[]string{"run/pod/out/"}},
		"its own folder, unlisted": {"run/pod/out", notArchived(), artifact.Artifact{Exclusive: true, Folder: true},
			[]string{"run/pod/out/"}},
		"its own file or folder": {"run/pod/out", notArchived(), artifact.Artifact{Exclusive: true},
			[]string{"run/pod/out", "run/pod/out/"}},
		"a shared folder": {"reports/week/", notArchived(), artifact.Artifact{Files: []string{"a", "b/c"}},
			[]string{"reports/week/a", "reports/week/b/c"}},
		"one file":                    {"reports/week", notArchived(), artifact.Artifact{Files: []string{"."}}, []string{"reports/week"}},
		"a folder with unknown files": {key: "reports/week", archive: notArchived()},
	} {
		c.known.Name = "out"
		output := wfv1.Artifact{Name: "out", Archive: c.archive, ArtifactLocation: wfv1.ArtifactLocation{S3: &wfv1.S3Artifact{Key: c.key}}}
		collected, spared := ToCollect(wf, wfv1.Artifacts{output}, []artifact.Artifact{c.known})
		var keys []string
		for _, one := range collected {
			keys = append(keys, one.S3.Key)
		}
		assert.Equal(t, c.keys, keys, name)
		assert.Equal(t, c.keys == nil, len(spared) == 1, name)
	}
}
