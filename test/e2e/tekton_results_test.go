//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
)

func TestTektonResultsArriveOrFailTheStep(t *testing.T) {
	s := parallel(t)
	// With Tekton's two init containers the pod has five, so the kubelet keeps 2,457 bytes of each one's results.
	start := func(size int) *pipelinev1.TaskRun {
		return s.taskRun(commonPool, fmt.Sprintf(`
spec:
  taskSpec:
    results: [{name: earlier}, {name: taken, value: $(steps.train.results.outputs)}]
    steps:
    - {name: before, image: "lab.local/busybox:1", script: "printf %%0500d 0 > $(results.earlier.path)"}
    - name: train
      ref: {name: rayshare}
      params:
      - name: entrypoint
        value: printf '{"blob":"%%0%dd"}' 0 > $RAYSHARE_OUTPUTS
    - {name: after, image: "lab.local/busybox:1", script: "true"}
`, size))
	}
	fits, tooLarge := start(1400), start(1700)

	s.awaitReason(fits, "Succeeded")
	assert.JSONEq(t, `{"blob":"`+strings.Repeat("0", 1400)+`"}`, resultsOf(fits)["taken"])
	s.awaitReason(tooLarge, "Failed")
	assert.Contains(t, s.stepLogs(tooLarge), "Tekton has room for 2457")
	assert.Len(t, tooLarge.Status.Steps[1].Results, 5, "the four results that say where the job ran, and ray-error")
}
