//go:build e2e

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// hera runs a program that prints a workflow, with the wheel installed, and submits that.
func (s *scenario) hera(program string) *wfv1.Workflow {
	return s.submit(commonPool, s.heraManifest(program))
}

func (s *scenario) heraManifest(program string) string {
	s.needLab()
	folder := s.TempDir()
	s.finish(exec.CommandContext(s.Context(), "make", "-C", "../..", "wheel", "DIST="+folder), 0)
	wheels, _ := filepath.Glob(folder + "/*.whl")
	require.Len(s, wheels, 1)
	s.finish(exec.CommandContext(s.Context(), "hera-python", "-m", "pip", "install", "--no-index", "--no-deps", "--target", folder,
		wheels[0]), 0)
	require.NoError(s, os.WriteFile(folder+"/workflow.py", []byte(program), 0o600))
	manifest, _ := s.finish(exec.CommandContext(s.Context(), "hera-python", folder+"/workflow.py"), 0)
	validate := exec.CommandContext(s.Context(), "rayshare", "validate", "-")
	validate.Stdin = strings.NewReader(manifest)
	said, _ := s.finish(validate, 0)
	assert.NotContains(s, said, "warning")
	return manifest
}

func TestPipelineExampleInHera(t *testing.T) {
	s := parallel(t)
	nodes := s.awaitEnd(s.hera(s.example("hera/pipeline.py")), wfv1.WorkflowSucceeded)
	require.Len(t, nodes, 5)
	assert.Regexp(t, `"best": ?"?0.05"?, ?"slope": ?(3\.0|2\.9999)`, *nodes[0].Outputs.Result)
}

func TestArgumentsOfAFunctionArriveWithTheirValuesAndTypes(t *testing.T) {
	s := parallel(t)
	s.awaitEnd(s.hera(`
from hera.workflows import Steps, Workflow
from rayshare.hera import ray_script

TEXT = 'it\'s "é"\n\\n $HOME'

@ray_script()
def rows():
    return [["007", 7, TEXT]]

@ray_script()
def check(code: str, text: str, row: list, empty: str = ""):
    assert (code, text, row, empty) == ("007", TEXT, ["007", 7, TEXT], ""), (code, text, row, empty)

with Workflow(generate_name="hera-", entrypoint="main") as workflow, Steps(name="main"):
    check(code="007", text=TEXT, with_param=rows().result)
print(workflow.to_yaml())
`), wfv1.WorkflowSucceeded)
}
