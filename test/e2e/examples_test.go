//go:build e2e

package e2e

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The other examples are run by the tests of their features.

func TestHelloExamples(t *testing.T) {
	s := parallel(t)
	wf, task := s.submit(commonPool, s.example("argo/hello.yaml")), s.taskRun(commonPool, s.example("tekton/hello.yaml"))
	assert.Contains(t, s.succeeds(wf).Log, "'CPU'")
	assert.Contains(t, s.succeeds(task).Log, "'CPU'")
}

func TestArgoAcceptsTheExamplesThatValidateDoes(t *testing.T) {
	s := parallel(t)
	examples, _ := filepath.Glob("../../examples/argo/*.yaml")
	require.NotEmpty(t, examples)
	s.finish(exec.CommandContext(t.Context(), "rayshare", append([]string{"validate"}, examples...)...), 0)
	s.run("argo", append([]string{"lint"}, examples...)...)
}

const shortFormNeeds = `
{apiVersion: v1, kind: Secret, metadata: {name: model-registry}, stringData: {REGISTRY: models}}
---
{apiVersion: v1, kind: PersistentVolume, metadata: {name: $POOL},
  spec: {capacity: {storage: 1Mi}, accessModes: [ReadOnlyMany], hostPath: {path: /run/$POOL, type: DirectoryOrCreate}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: datasets},
  spec: {volumeName: $POOL, accessModes: [ReadOnlyMany], resources: {requests: {storage: 1Mi}}}}
`

func TestSoakStepExamples(t *testing.T) {
	// The lab has two CPUs, no GPU and no train.py.
	scaledDown := strings.NewReplacer("cpu: 2, memory: 8Gi", "cpu: 50m", "rayproject/ray:2.54.0-gpu", "$IMAGE", "python train.py",
		"echo $REGISTRY in /data*",
		"name: research", "name: $POOL", "Class: high", "Class: $POOL-high")
	for example, printed := range map[string]string{
		"steps/crowded.yaml": "my turn", "steps/dedicated.yaml": "'CPU'", "steps/queued.yaml": "admitted",
		"steps/short-form.yaml": "models in /data\n",
	} {
		t.Run(example, func(t *testing.T) {
			s := parallel(t)
			switch example {
			case "steps/queued.yaml":
				s.createQueue("$POOL", "8", "Never")
			case "steps/short-form.yaml":
				s.needLab()
				s.apply(shortFormNeeds)
			}
			stdout, _ := s.finish(s.terminal("", scaledDown.Replace(s.example(example))), 0)
			assert.Contains(t, stdout, printed)
			s.eventually("its cluster is gone", func(c *assert.CollectT) {
				assert.NotContains(c, s.run("rayshare", "status"), "deleting")
			})
		})
	}
}
