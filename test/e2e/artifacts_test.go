//go:build e2e

package e2e

import (
	"archive/tar"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestPipelineExampleInArgoKeepsItsCredentialsHidden(t *testing.T) {
	s := parallel(t)
	s.needLab()
	wf := s.submit(commonPool, s.example("argo/pipeline.yaml"))
	nodes := s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	assert.Equal(t, "0.05", wf.Status.Outputs.Parameters[0].Value.String())
	require.Len(t, nodes, 3)
	assert.Contains(t, s.readStored(nodes[2], "main-logs"), "rate 0.05: slope 3.000")
	require.Len(t, s.clustersUsed(wf), 1)
	s.checkHidden(wf, storePassword, "example-token")
	for _, r := range s.records(wf) {
		s.awaitNoFolder(r.Cluster, r.Job)
	}
}

func TestPipelineExampleInTekton(t *testing.T) {
	s := parallel(t)
	s.needLab()
	run := s.pipelineRun(commonPool, s.example("tekton/pipeline.yaml"))
	s.awaitSuccess(run)
	assert.Equal(t, "0.05", run.Status.Results[0].Value.StringVal)
	assert.Len(t, s.records(run), 3)
	assert.Len(t, s.clustersUsed(run), 1)
	models, err := filepath.Glob("/run/workspaces/" + run.Name + "/models/*/weights.json")
	require.NoError(t, err)
	assert.Len(t, models, 3)
}

// oddFiles writes what a transfer is likely to lose, and checkOddFiles fails unless it is all there.
const (
	oddFiles = `echo "<p>ok" >report.html && mkdir -p model/empty && : >model/nothing && printf '\377\0\r\n' >"model/été 1.bin" && ` +
		`echo "echo runs" >model/run && chmod 755 model/run && ln -s run model/link`
	checkOddFiles = `test "$(cat report.html)" = "<p>ok" && test -d model/empty && test -f model/nothing && ! test -s model/nothing && ` +
		`printf '\377\0\r\n' | cmp - "model/été 1.bin" && test -x model/run && test "$(readlink model/link)" = run`
)

func TestSoakArtifactsArriveByteForByteBothWays(t *testing.T) {
	s := parallel(t)
	s.needLab()
	port := s.serve(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		if request.URL.Path == "/absent" {
			http.NotFound(w, request)
		} else {
			_, _ = io.WriteString(w, "from the web")
		}
	}))
	wf := s.submit(commonPool,
		strings.NewReplacer("$WEB", fmt.Sprintf("http://%s:%d", nodeAddress, port), "$WRITE", oddFiles, "$CHECK", checkOddFiles).Replace(`
spec:
  templates:
  - name: main
    steps:
    - [{name: write, template: write}]
    - - name: in-container
        template: in-container
        arguments: &both
          artifacts:
          - {name: report, from: "{{steps.write.outputs.artifacts.report}}"}
          - {name: model, from: "{{steps.write.outputs.artifacts.model}}"}
          - {name: zipped, from: "{{steps.write.outputs.artifacts.zipped}}"}
          - {name: one, from: "{{steps.write.outputs.artifacts.plain}}", subPath: run}
          - {name: unwritten, from: "{{steps.write.outputs.artifacts.unwritten}}", optional: true}
      - {name: on-ray, template: on-ray, arguments: *both}
  - name: write
    plugin:
      rayshare:
        driver: {cpus: 0.1}
        entrypoint: |
          $WRITE && mkdir flat && cp model/run flat/
    outputs:
      artifacts:
      - {name: report, path: report.html, globalName: report}
      - {name: model, path: model/}
      - {name: zipped, path: flat, archive: {zip: {}}}
      - {name: plain, path: flat, archive: {none: {}}}
      - {name: unwritten, path: unwritten, optional: true}
  - name: in-container
    inputs:
      artifacts:
      - {name: report, path: /tmp/report.html}
      - {name: model, path: /tmp/model}
      - {name: zipped, path: /tmp/zipped, archive: {zip: {}}}
      - {name: one, path: /tmp/one, mode: 0644}
      - {name: unwritten, path: /tmp/unwritten, optional: true}
    script:
      image: lab.local/busybox:1
      command: [sh, -ex]
      source: |
        cd /tmp && $CHECK && cmp one model/run && cmp zipped/run model/run
  - name: on-ray
    inputs:
      artifacts:
      - {name: report, path: report.html}
      - {name: model, path: model}
      - {name: zipped, path: zipped, archive: {zip: {}}}
      - {name: one, path: deep/one, mode: 0750}
      - {name: unwritten, path: unwritten, optional: true}
      - {name: web, path: web.txt, http: {url: "$WEB/text"}}
      - {name: absent, path: absent, http: {url: "$WEB/absent"}, optional: true}
      - {name: check, path: check.sh, raw: {data: 'set -ex; . ./odd.sh; cmp zipped/run deep/one; test $(stat -c %a deep/one) = 750; grep web web.txt; test ! -e absent'}}
      - name: odd
        path: odd.sh
        raw:
          data: |
            $CHECK
    plugin:
      rayshare:
        python: |
          import ray, subprocess
          check = lambda *_: subprocess.run(["sh", "check.sh"], check=True).returncode
          check()
          actor = ray.remote(type("Actor", (), {"check": check})).options(num_cpus=0.1).remote()
          ray.get([ray.remote(check).remote(), actor.check.remote()])
`))
	nodes := s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	write := nodes[0]
	assert.Len(t, write.Outputs.Artifacts, 4)
	assert.Equal(t, wf.Name+"/"+strings.Replace(write.ID, wf.Name, wf.Name+"-write", 1)+"/model.tgz",
		write.Outputs.GetArtifactByName("model").S3.Key)
	assert.Equal(t, write.Outputs.GetArtifactByName("report").S3, wf.Status.Outputs.GetArtifactByName("report").S3)
}

func TestSoakEachItemOfAFanOutHasItsOwnArtifact(t *testing.T) {
	s := parallel(t)
	wf := s.submit(commonPool, `
spec:
  templates:
  - {name: main, steps: [[{name: item, template: item, withSequence: {count: 4}, arguments: {parameters: [{name: number, value: "{{item}}"}]}}]]}
  - name: item
    inputs: {parameters: [{name: number}]}
    plugin: {rayshare: {entrypoint: "printf {{inputs.parameters.number}} >out.txt", submitter: {mode: inline}}}
    outputs: {artifacts: [{name: out, path: out.txt}]}
`)
	nodes := s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	require.Len(t, nodes, 4)
	for i, node := range nodes {
		unzipped, err := gzip.NewReader(s.openStored(node, "out"))
		require.NoError(t, err)
		archive := tar.NewReader(unzipped)
		header, err := archive.Next()
		require.NoError(t, err)
		text, err := io.ReadAll(archive)
		require.NoError(t, err)
		assert.Equal(t, "out.txt "+strconv.Itoa(i), header.Name+" "+string(text))
	}
}

func TestFailedJobsLogAndFilesOutliveItsWorkflow(t *testing.T) {
	s := parallel(t)
	wf := s.submit(commonPool, `
spec:
  archiveLogs: true
  templates:
  - name: main
    nodeSelector: {disk: fast}
    plugin: {rayshare: {entrypoint: "seq 750000; echo half >checkpoint; exit 3", submitter: {mode: inline}}}
    outputs: {artifacts: [{name: checkpoint, path: checkpoint, archive: {none: {}}}, {name: model, path: model}]}
`)
	node := s.awaitEnd(wf, wfv1.WorkflowFailed)[0]
	assert.Equal(t, "3", *node.Outputs.ExitCode)
	assert.Contains(t, node.Message, "exit code 3")
	assert.Contains(t, s.run("kubectl", "events", "--for", "workflow/"+wf.Name),
		"nodeSelector: does not apply to a Ray step; use cluster.nodeSelector")
	require.NoError(t, api.Delete(t.Context(), wf))
	s.awaitGone(wf)

	var printed strings.Builder
	for i := range 750000 {
		fmt.Fprintln(&printed, i+1)
	}
	require.Greater(t, printed.Len(), 5_000_000)
	// Ray writes a line of its own at whatever point the job has reached by then.
	log := regexp.MustCompile(`Running entrypoint for job .*\n`).ReplaceAllString(s.readStored(node, "main-logs"), "")
	assert.True(t, strings.HasSuffix(log, "\n"+printed.String()))
	assert.Equal(t, "half\n", s.readStored(node, "checkpoint"))
}

func TestSoakTimedOutJobsFilesAreStoredAndAKeptClusterHasThem(t *testing.T) {
	s := parallel(t)
	wf := s.submit(s.pool, `
spec:
  archiveLogs: true
  templates:
  - name: main
    plugin: {rayshare: {entrypoint: "echo half | tee checkpoint; sleep 600", jobTimeout: 10s, sharing: {keep: onFailure}}}
    outputs: {artifacts: [{name: checkpoint, path: checkpoint, archive: {none: {}}}]}
`)
	node, r := s.awaitEnd(wf, wfv1.WorkflowFailed)[0], s.records(wf)[0]
	assert.Contains(t, node.Message, "jobTimeout")
	assert.Equal(t, "half\n", s.readStored(node, "checkpoint"))
	assert.Contains(t, s.readStored(node, "main-logs"), "\nhalf\n")
	later := s.succeeds(argoInline(s, s.pool, "entrypoint: echo"))
	s.awaitNoFolder(r.Cluster, later.Job)
	assert.Equal(t, "half\n", s.shellOn(headOf(r.Cluster), "cat /var/lib/rayshare/jobs/"+r.Job+"/work/checkpoint"))
	s.run("rayshare", "release", r.Cluster.Name)
}

// The lab's Ray has no client for S3, so the job uses the store's plain HTTP side.
const byReference = `
spec:
  artifactGC: {strategy: OnWorkflowCompletion, serviceAccountName: workflow}
  templates:
  - name: main
    steps:
    - [{name: write, template: write}]
    - [{name: read, template: read, arguments: {artifacts: [{name: the-table, from: "{{steps.write.outputs.artifacts.table}}"}]}}]
  - name: write
    plugin:
      rayshare:
        entrypoint: /bin/wget -qO- --method PUT --body-data rows "http://10.244.0.1:8888/buckets/${RAYSHARE_ARTIFACT_TABLE#s3://}/part-0" && echo 1 | tee kept >dropped
        files: {byReference: [table, unwritten]}
    outputs:
      artifacts:
      - {name: table, path: unused}
      - {name: unwritten, path: unused, optional: true}
      - {name: dropped, path: dropped}
      - {name: kept, path: kept, artifactGC: {strategy: OnWorkflowDeletion}}
  - name: read
    inputs: {artifacts: [{name: the-table, path: unused}]}
    plugin:
      rayshare:
        entrypoint: wget -qO- "http://10.244.0.1:8888/buckets/${RAYSHARE_ARTIFACT_THE_TABLE#s3://}/part-0" | grep rows >last
        files: {byReference: [the-table]}
    outputs: {artifacts: [{name: last, path: last}]}
`

func TestSoakDataGoesByReferenceAndArtifactGCCollectsAll(t *testing.T) {
	s := parallel(t)
	s.needLab()
	wf := s.submit(commonPool, byReference)
	write := s.awaitEnd(wf, wfv1.WorkflowSucceeded)[0]
	assert.Nil(t, write.Outputs.GetArtifactByName("unwritten"))
	collected := wf.Status.Nodes[wf.NodeID(write.Name+".artifactGC")].Outputs
	require.NotNil(t, collected.GetArtifactByName("table-folder"))
	require.Nil(t, collected.GetArtifactByName("table"), "the store refuses to delete a folder as a file, until that is empty")
	s.eventually("only the kept artifact is left", func(c *assert.CollectT) {
		assert.Equal(c, []string{write.Outputs.GetArtifactByName("kept").S3.Key}, s.storedKeys(wf))
	})

	s.background("argo", "server", "--auth-mode=server", "--secure=false", "--port=2746", "--namespace=argo")
	folder := t.TempDir()
	s.eventually("argo cp has copied it", func(c *assert.CollectT) {
		copying := s.command("argo", "cp", wf.Name, folder, "--argo-server=localhost:2746", "--secure=false", "--node-id", write.ID,
			"--artifact-name=kept", "--path=.")
		copying.Env = append(os.Environ(), "ARGO_TOKEN=Bearer unused")
		output, err := copying.CombinedOutput()
		require.NoError(c, err, "%s", output)
	})
	_, err := os.Stat(filepath.Join(folder, "kept.tgz"))
	require.NoError(t, err)

	require.NoError(t, api.Delete(t.Context(), wf))
	s.awaitGone(wf)
	assert.Empty(t, s.storedKeys(wf))
}

// The node that artifact GC needs must change neither a verdict nor a retry.
func TestSoakFailedStepWithArtifactGCFailsItsDAGAndCanBeRetried(t *testing.T) {
	s := parallel(t)
	wf := s.submit(commonPool, `
spec:
  artifactGC: {strategy: OnWorkflowDeletion, serviceAccountName: workflow}
  templates:
  - {name: main, dag: {tasks: [{name: first, template: once}, {name: second, template: thrice, depends: first}, {name: third, template: once, depends: second}]}}
  - {name: once, plugin: {rayshare: {entrypoint: touch out}}, outputs: &out {artifacts: [{name: out, path: out}]}}
  - {name: thrice, retryStrategy: {limit: 1}, plugin: {rayshare: {entrypoint: "touch out; echo >>/dev/shm/$POOL; test $(wc -l </dev/shm/$POOL) = 3"}}, outputs: *out}
`)
	assert.Len(t, s.awaitEnd(wf, wfv1.WorkflowFailed), 3)
	assert.Len(t, s.storedKeys(wf), 3)
	s.run("argo", "get", wf.Name)
	s.run("argo", "retry", wf.Name)
	assert.Len(t, s.awaitEnd(wf, wfv1.WorkflowSucceeded), 3)
	require.NoError(t, api.Delete(t.Context(), wf))
	s.awaitGone(wf)
	// As with a container, Argo forgets the attempt that "argo retry" has removed and not run again.
	assert.Len(t, s.storedKeys(wf), 1)
}

func TestArtifactGCTakesOnlyTheStepsOwnFilesFromASharedFolder(t *testing.T) {
	s := parallel(t)
	s.putText("week/theirs", "another team's")
	wf := s.submit(commonPool, `
spec:
  artifactGC: {strategy: OnWorkflowCompletion, serviceAccountName: workflow}
  podMetadata: {labels: {azure.workload.identity/use: "true"}}
  templates:
  - name: main
    plugin: {rayshare: {entrypoint: "mkdir -p report/more && touch report/ours report/more/ours"}}
    outputs:
      artifacts:
      - {name: shared, path: report, archive: {none: {}}, s3: {key: $POOL/week}}
      - {name: own, path: report, archive: {none: {}}}
      - {name: named, path: report, s3: {key: "{{workflow.name}}/$(pod.name).tgz"}}
`)
	assert.Equal(t, wf.Name+"/"+wf.Name+".tgz", s.awaitEnd(wf, wfv1.WorkflowSucceeded)[0].Outputs.GetArtifactByName("named").S3.Key)
	assert.Equal(t, "true", s.pods(submitterOf(wf))[0].Labels["azure.workload.identity/use"])
	s.eventually("only the other team's file is left", func(c *assert.CollectT) {
		assert.Equal(c, []string{s.pool + "/week/theirs"}, s.storedKeys(&wfv1.Workflow{ObjectMeta: metav1.ObjectMeta{Name: s.pool}}))
		assert.Empty(c, s.storedKeys(wf))
	})
	s.awaitWorkflow(wf, "has been collected", func(c *assert.CollectT, current *wfv1.Workflow) { assert.Empty(c, current.Finalizers) })
}
