//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/internal/testenv/figures"
)

// ways is a set of interfaces.
type ways int

const (
	inPod ways = 1 << iota
	inlined
	inTekton
	inRun
	inExec
	inPython
	everyWay = inPython<<1 - 1
)

// feature is the plain job and one thing more.
type feature struct {
	name string
	ways ways
	// work is a line of Python, and field one of the step, with JSON for its value.
	work  string
	field func() (name, value string)
	// template has what Argo takes in place of local, a line of a step with a working directory.
	template, local string
	// files of this size are new in each round.
	files int
	size  int64
}

func fixed(name, value string) func() (string, string) {
	return func() (string, string) { return name, value }
}

func (s *scenario) features() []feature {
	all := []feature{
		{name: "Plain", ways: everyWay},
		{name: "A Secret", ways: inPod | inTekton | inRun | inPython, field: fixed("envFrom", `[{"secretRef": {"name": "`+s.pool+`"}}]`)},
	}
	for _, size := range []struct {
		name                   string
		bytes                  int64
		files, lines, packages int
	}{{"small", 1 << 10, 3, 10, 2}, {"large", 100 << 20, 3000, 200_000, 20}} {
		list := s.changingList(size.packages)
		all = append(all, feature{
			name: "A file in and out, " + size.name, ways: inPod | inTekton | inRun,
			work: `__import__("shutil").copytree("in", "out")`, files: 1, size: size.bytes,
			template: "inputs: {artifacts: [{name: in, path: in, s3: {key: $POOL/in}}]}\noutputs: {artifacts: [{name: out, path: out}]}",
			local:    "files: {inputs: [in], outputs: [out]}",
		}, feature{
			name: "archiveLogs, " + size.name, ways: inPod, work: fmt.Sprintf(`print(*range(%d), sep="\n")`, size.lines),
			template: "archiveLocation: {archiveLogs: true}",
		}, feature{
			name: "working_dir, " + size.name, ways: inPod | inTekton | inRun | inExec, files: size.files, size: 4 << 10,
			template: "inputs: {artifacts: [{name: code, path: ., s3: {key: $POOL/in}}]}", local: "runtimeEnv: {working_dir: .}",
		}, feature{
			name: "pip with one new package, " + size.name, ways: everyWay, field: func() (string, string) { return "runtimeEnv", list() },
		}, feature{
			name: "A checkpoint, " + size.name, ways: inPod | inTekton | inRun | inPython, field: fixed("files", `{"checkpoints": "ckpt"}`),
			work: fmt.Sprintf(`import os; open("ckpt/model", "wb").write(os.urandom(%d))`, size.bytes),
		})
	}
	return all
}

func (f feature) program() string {
	return "import ray; ray.init(); ray.get(ray.remote(lambda: 1).remote()); " + cmp.Or(f.work, "pass")
}

func (f feature) step(more string) []string {
	lines := []string{"python: |\n  " + f.program(), more}
	if f.field != nil {
		name, value := f.field()
		lines = append(lines, name+": "+value)
	}
	return lines
}

// fill gives a folder a feature's files, for any user.
func (s *scenario) fill(folder string, f feature) string {
	require.NoError(s, os.MkdirAll(folder+"/in", 0o750))
	contents := newMixed(512)
	for i := range f.files {
		text, err := io.ReadAll(io.LimitReader(contents, f.size))
		require.NoError(s, cmp.Or(err, os.WriteFile(fmt.Sprint(folder, "/in/", i), text, 0o600)))
	}
	s.finish(exec.CommandContext(s.Context(), "chmod", "-R", "a+rwX", folder), 0)
	return folder
}

// way is an interface.
type way struct {
	is   ways
	name string
	time func(f feature, into *timings)
}

func (s *scenario) ways() []way {
	workflow := func(manifest string, into *timings) {
		took, _ := s.timeRun(func() client.Object { return s.submit(s.pool, manifest) })
		into.add(took)
	}
	argo := func(mode string) func(feature, *timings) {
		return func(f feature, into *timings) {
			if f.files > 0 {
				s.putInput(workload{files: int64(f.files), size: f.size})
			}
			workflow(oneStep(f.step("submitter: {mode: "+mode+"}")...)+indent(4, f.template), into)
		}
	}
	return []way{{inPod, "Argo", argo("pod")}, {inlined, "inline", argo("inline")}, {inTekton, "Tekton", func(f feature, into *timings) {
		folder := s.fill(filepath.Join("/run/workspaces", s.pool), f)
		manifest := oneTask(f.step(f.local)...) + "  workspaces: [{name: source, subPath: $POOL, persistentVolumeClaim: {claimName: workspaces}}]"
		took, _ := s.timeRun(func() client.Object { return s.taskRun(s.pool, manifest) })
		into.add(took)
		assert.NoError(s, os.RemoveAll(folder))
	}}, {inRun, "run", func(f feature, into *timings) {
		command := s.terminal(s.pool, strings.Join(f.step(f.local), "\n"))
		command.Dir = s.fill(s.TempDir(), f)
		s.timeCommand(into, command)
	}}, {inExec, "exec", func(f feature, into *timings) {
		environment := map[bool]string{false: "{}", true: `{"working_dir": "."}`}[f.files > 0]
		if f.field != nil {
			_, environment = f.field()
		}
		command := s.borrower(s.pool, "--", "ray", "job", "submit", "--runtime-env-json", environment, "--", "python", "-c", f.program())
		s.fill(command.Dir, f)
		s.timeCommand(into, command)
	}}, {inPython, "Python", func(f feature, into *timings) {
		var option string
		if f.field != nil {
			name, value := f.field()
			option = strings.NewReplacer("From", "_from", "Env", "_env").Replace(name) + "=" + value
		}
		workflow(s.heraManifest(`
from hera.workflows import Steps, Workflow
from rayshare.hera import ray_script

@ray_script(`+option+`)
def job() -> None:
    `+f.program()+`

with Workflow(generate_name="hera-", entrypoint="main") as workflow, Steps(name="main"):
    job()
print(workflow.to_yaml())`), into)
	}}}
}

// BenchmarkFeatures times a whole run of one step on a warm cluster, against the plain job through the same interface.
func BenchmarkFeatures(b *testing.B) {
	for i, way := range new(scenario).ways() {
		b.Run(way.name, func(b *testing.B) {
			s := benchScenario(b)
			s.timeFeatures(s.ways()[i])
		})
	}
}

func (s *scenario) timeFeatures(way way) {
	s.warm("")
	s.createSecret()
	features := slices.DeleteFunc(s.features(), func(f feature) bool { return f.ways&way.is == 0 })
	times := make([]timings, len(features))
	var sides []func()
	for i, f := range features {
		sides = append(sides, settled(func() { way.time(f, &times[i]) }))
	}
	figures.Rounds(3, sides...)
	var all []figures.Figure
	for i, f := range features {
		all = append(all, times[i].against(&times[0], f.name+" / plain", 0))
	}
	figures.Report(s, all...)
}
