//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/rayshare/rayshare/sharing"
)

// seeVariable outputs what the driver, a task and an actor see, backwards, so that no record has it.
const seeVariable = `python: |
  import json, os, ray
  see = lambda *_: os.environ.get("TOKEN", "enon")[::-1]
  actor = ray.remote(type("Actor", (), {"see": see})).options(num_cpus=0.1).remote()
  seen = [see(), *ray.get([ray.remote(see).options(num_cpus=0.1).remote(), actor.see.remote()])]
  json.dump({"seen": sorted(set(seen)), "ownFolder": os.getcwd() == os.environ["RAYSHARE_JOB_DIR"]}, open(os.environ["RAYSHARE_OUTPUTS"], "w"))`

func seen(token string) string {
	letters := []byte(token)
	slices.Reverse(letters)
	return `{"seen":["` + string(letters) + `"],"ownFolder":true}`
}

func TestStepsOnOneClusterEachSeeTheirOwnSecret(t *testing.T) {
	s := parallel(t)
	first, second, late := "a"+rand.String(20), "b"+rand.String(20), "c"+rand.String(20)
	secret := s.secret("a", first)
	fromA := "env: [{name: TOKEN, valueFrom: {secretKeyRef: {name: $POOL-a, key: TOKEN}}}]"
	a, b, none := argoInline(s, commonPool, seeVariable, fromA), argoPod(s, commonPool, seeVariable,
		"envFrom: [{secretRef: {name: $POOL-b}}]"), argoInline(s, commonPool, seeVariable)
	s.awaitSaid(b, `secret "`+s.pool+`-b" not found`)
	s.secret("b", late)
	assert.JSONEq(t, seen(first), s.succeeds(a).Outputs)

	secret.Data["TOKEN"] = []byte(second)
	require.NoError(t, api.Update(t.Context(), secret))
	next := tektonAction(s, commonPool, seeVariable, fromA)
	assert.JSONEq(t, seen(second), s.succeeds(next).Outputs)
	assert.JSONEq(t, seen(late), s.succeeds(b).Outputs)
	assert.JSONEq(t, seen("enon"), s.succeeds(none).Outputs)
	assert.Len(t, s.clustersUsed(a, b, none, next), 1)
	s.checkHidden(a, first, second, late)
}

func TestRunFromATerminalTakesVariablesAndBringsBackFilesAndValues(t *testing.T) {
	s := parallel(t)
	passed, stored, here := "p"+rand.String(20), "s"+rand.String(20), t.TempDir()
	s.secret("a", stored)
	require.NoError(t, os.WriteFile(filepath.Join(here, "write.sh"), []byte(oddFiles), 0o600))
	command := s.terminal(commonPool, `
entrypoint: sh write.sh && echo "{\"length\":${#BOTH}}" >"$RAYSHARE_OUTPUTS" && printf %s "$PASSED $BOTH" >seen
runtimeEnv: {working_dir: .}
passEnv: [PASSED]
envFrom: [{secretRef: {name: $POOL-a}}]
env: [{name: BOTH, value: "$(TOKEN)+$$(TOKEN)"}]
files: {outputs: [report.html, model, seen]}`)
	values := filepath.Join(t.TempDir(), "values.json")
	command.Args, command.Dir, command.Env = append(command.Args, "--outputs", values), here, append(os.Environ(),
		"PASSED="+passed+" it's $HOME")
	stdout, stderr := s.finish(command, 0)
	assert.NotContains(t, stdout+stderr, passed)

	check := exec.CommandContext(t.Context(), "sh", "-xc", checkOddFiles+" && cat seen ../*/values.json && ls -A")
	check.Dir = here
	stdout, _ = s.finish(check, 0)
	assert.Equal(t, passed+" it's $HOME "+stored+"+$(TOKEN)"+`{"length":30}`+"\nmodel\nreport.html\nseen\nwrite.sh\n", stdout)

	names := regexp.MustCompile(`job (\S+) succeeded on cluster (\S+)`).FindStringSubmatch(stderr)
	cluster := sharing.ClusterRef{Namespace: s.namespace, Name: names[2]}
	var listing json.RawMessage
	s.answered("Ray lists the job", func() error { return s.askRay(cluster, "/api/jobs/"+names[1], &listing) })
	assert.NotRegexp(t, passed+"|"+stored, string(listing))
	s.awaitNoFolder(cluster, names[1])
	assert.NotContains(t, s.run("kubectl", "get", "rayjobs"), names[1])
}

func TestRunInAnArgoContainerBelongsToItsWorkflow(t *testing.T) {
	s := parallel(t)
	// rayshare's image has no shell, so an init container lends it one. The pod's name is too long for a host name.
	wf := s.submit(commonPool, strings.ReplaceAll(`
spec:
  volumes: [{name: lent, emptyDir: {}}]
  templates:
  - {name: main, steps: [[{name: script, template: $LONG}], [{name: pause, template: pause}]]}
  - name: $LONG
    initContainers: [{name: lend, image: "lab.local/busybox:1", command: [cp, /bin/busybox, /lent/], mirrorVolumeMounts: true}]
    script:
      image: lab.local/rayshare:current
      volumeMounts: [{name: lent, mountPath: /lent}]
      command: [/lent/busybox, sh, -e]
      source: |
        echo '{entrypoint: echo $WORD >out, env: [{name: WORD, value: back}], files: {outputs: [out]}}' | /rayshare run -f - --directory /lent
        /lent/busybox grep back /lent/out
        /rayshare run --entrypoint 'sleep 600' 2>/lent/said &
        until /lent/busybox grep 'is running' /lent/said; do /lent/busybox sleep 0.2; done
  - {name: pause, suspend: {}}
`, "$LONG", strings.Repeat("long-", 10)+"name"))
	var left record
	s.eventually("the job that its container left is stopped", func(c *assert.CollectT) {
		records := s.records(wf)
		require.Len(c, records, 2)
		left = slices.MaxFunc(records, func(a, b record) int { return a.Created.Compare(b.Created) })
		assert.NotNil(c, left.Verdict)
	})
	s.awaitStopped(left, left.Started)
	s.resume(wf)
	s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	cluster := clusterStub(left.Cluster)
	require.NoError(t, api.Get(t.Context(), s.key(cluster.Name), cluster))
	assert.Equal(t, commonPool, cluster.Labels[sharing.PoolLabel])
	assert.Len(t, s.clustersUsed(wf), 1)
}

// The soak has the same with Ray Data itself, which this image lacks.
func TestActorThatALibraryKeepsForAllJobsGetsNoVariables(t *testing.T) {
	s := parallel(t)
	log, _ := s.finish(s.terminal(commonPool, python(`def see(module, namespace):
    kind = type("Actor", (), {"see": lambda _: os.environ.get("TOKEN"), "__module__": module})
    actor = ray.remote(kind).options(namespace=namespace, name="$POOL", lifetime="detached", num_cpus=0, get_if_exists=True).remote()
    print(module, "sees", ray.get(actor.see.remote()))
    ray.kill(actor)`, `see("ray.data.stats", "_$POOL"), see("own", "$POOL")`)+"env: [{name: TOKEN, value: hunter2}]"), 0)
	assert.Contains(t, log, "ray.data.stats sees None\n")
	assert.Contains(t, log, "own sees hunter2\n")
}
