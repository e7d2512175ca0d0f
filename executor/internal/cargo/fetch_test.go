package cargo

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/agent"
	"github.com/rayshare/rayshare/internal/ray/raytest"
	"github.com/rayshare/rayshare/internal/submitter"
)

func shell(t *testing.T, folder, script string) {
	t.Helper()
	command := exec.CommandContext(t.Context(), "sh", "-exc", script)
	command.Dir = folder
	output, err := command.CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestOutputsAreNeverThrownAway(t *testing.T) {
	const folder, file = "mkdir -p model/sub; echo new >model/sub/weights", "echo new >model"
	for name, c := range map[string]struct{ here, job, check, problem string }{
		"folders merge":       {"mkdir model; touch model/old", folder, "test -f model/old; grep new model/sub/weights", ""},
		"a link to a folder":  {"mkdir ../disk; ln -s ../disk model", folder, "test -L model; grep new ../disk/sub/weights", ""},
		"a link to a file":    {"touch ../disk; ln -s ../disk model", file, "test -L model; grep new ../disk", ""},
		"a link to nothing":   {"ln -s ../disk model", folder, "grep new ../disk/sub/weights", ""},
		"a file for a folder": {"touch model", folder, "grep new model/sub/weights", ""},
		"a link that a job left": {"mkdir model ../disk; ln -s ../../disk model/sub", folder,
			`grep new model/sub/weights; test -z "$(ls ../disk)"`, ""},
		"absolute links": {"", folder + `; ln -s /etc model/out; ln -s "$PWD/model/sub" model/in`,
			`test "$(readlink model/out)" = /etc; grep new model/in/weights`, ""},
		"the output is a link": {"", "mkdir run; echo new >run/weights; ln -s run model", "test ! -L model; grep new model/weights", ""},
		"a read-only folder":   {"", folder + "; chmod 555 model/sub", "grep new model/sub/weights", ""},
		"times and odd names": {"", folder + `; touch -d @1000000000.5 "model/$(printf '\377')"`,
			`test "$(stat -c %.1Y model/$(printf '\377'))" = 1000000000.5`, ""},
		"a folder for a file": {"mkdir model; touch model/old", file, "test -f model/old; grep new a-outputs/model",
			"model is a folder here, and none in the job; what there is of it is in a-outputs/model"},
		"a folder for one within": {"mkdir -p model/sub/weights", folder + "; touch model/a",
			"test ! -e model/a; grep new a-outputs/model/sub/weights", "a-outputs/model"},
	} {
		t.Run(name, func(t *testing.T) {
			here, ray := filepath.Join(t.TempDir(), "here"), raytest.Start(t)
			require.NoError(t, os.Mkdir(here, 0o750))
			t.Chdir(here)
			shell(t, here, c.here)
			paths := []string{"model", "absent"}
			require.NoError(t, ray.NodeAgent().Register(t.Context(), "a", node.Job{Outputs: paths}))
			outfit, err := ray.Head.Enter(t.Context(), agent.Entry{Hook: node.Hook{Job: "a"}, Process: os.Getpid(), Here: t.TempDir()})
			require.NoError(t, err)
			shell(t, outfit.Folder, c.job)

			report := Cargo{}.FetchFiles(t.Context(), ray.NodeAgent(), "a", paths, &node.Meter{})
			shell(t, here, c.check+`; test -z "$(find . -name '.rayshare-*')"`)
			if c.problem == "" {
				assert.Equal(t, submitter.Report{Outputs: []submitter.Outcome{submitter.Stored, submitter.Missing}}, report)
			} else {
				assert.Contains(t, report.Problem, c.problem)
			}
		})
	}
}

func TestOutputsEndAsIfTheJobHadRunHere(t *testing.T) {
	for name, c := range map[string]struct{ job, meanwhile, want string }{
		"overwritten":                {"rm -r out; mkdir out; echo new >out/c", "", "out/c:new"},
		"added to":                   {"cat out/a >out/c", "", "out/a:old out/c:old out/sub/b:old"},
		"deleted whole":              {"rm -r out; mkdir out", "", ""},
		"a folder becomes a file":    {"rm -r out/sub; echo new >out/sub", "", "out/a:old out/sub:new"},
		"beside a parallel task":     {"rm -r out; mkdir out", "echo theirs >out/sub/c; echo theirs >out/a", "out/a:theirs out/sub/c:theirs"},
		"untouched, and theirs went": {"echo new >out/c", "rm out/a; echo theirs >out/sub/b", "out/c:new out/sub/b:theirs"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Chdir(t.TempDir())
			shell(t, ".", "mkdir -p out/sub; echo old | tee out/a >out/sub/b")
			ray, r := raytest.Start(t), &record.Record{Placement: record.Placement{NodeAgent: true}}
			r.Step.Files.Outputs, r.Step.Submitter.Mode = []string{"out/"}, spec.SubmitInline
			r.Step.RuntimeEnv.PyModules = []string{"s3://bucket/lib.zip"}
			sent, err := Send(t.Context(), r, submitter.Surroundings{Node: ray.NodeAgent(), Meter: &node.Meter{}})
			require.NoError(t, err)
			assert.Contains(t, string(r.Submission(sent.Shipment).Job.RuntimeEnv), "s3://bucket/lib.zip")
			outfit, err := ray.Head.Enter(t.Context(), agent.Entry{Hook: node.Hook{Job: r.ObjectName()}, Process: os.Getpid(), Here: t.TempDir()})
			require.NoError(t, err)
			shell(t, outfit.Folder, c.job)
			shell(t, ".", c.meanwhile)
			assert.Empty(t, sent.FetchFiles(t.Context(), ray.NodeAgent(), r.ObjectName(), r.Step.Files.Outputs, &node.Meter{}).Problem)
			shell(t, ".", `test "$(grep -r . out | sort | xargs)" = "`+c.want+`"`)
		})
	}
}

func TestOutputThatHasArrivedOutlastsOneThatDoesNot(t *testing.T) {
	t.Chdir(t.TempDir())
	ray, paths := raytest.Start(t), []string{"model", "report"}
	require.NoError(t, ray.NodeAgent().Register(t.Context(), "a", node.Job{Outputs: paths}))
	outfit, err := ray.Head.Enter(t.Context(), agent.Entry{Hook: node.Hook{Job: "a"}, Process: os.Getpid(), Here: t.TempDir()})
	require.NoError(t, err)
	shell(t, outfit.Folder, "echo new | tee model >report")
	ray.Refuse(node.Prefix+"/jobs/a/outputs/1", http.StatusBadGateway)
	report := Cargo{}.FetchFiles(t.Context(), node.Client{URL: ray.URL}, "a", paths, &node.Meter{})
	assert.Regexp(t, "report could not be fetched .*HTTP 502.* is in a-outputs/model", report.Problem)
	shell(t, ".", `grep new a-outputs/model; test "$(ls -A)" = a-outputs`)
}
