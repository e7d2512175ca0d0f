//go:build e2e

package e2e

import (
	"strings"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/rayshare/rayshare/internal/ray"
)

// unschedulable is a cluster that costs nothing, since it never starts.
const unschedulable = "cluster: {workers: [], head: {resources: {requests: {cpu: 9999}}}}"

// checkEnds runs a step in both engines, and checks its verdict and that the run's own words match cause.
func (s *scenario) checkEnds(pool, verdict, cause string, lines ...string) (records []record) {
	s.Helper()
	for _, name := range bothEngines {
		run := everyFrontEnd[name](s, pool, lines...)
		succeeded, r := s.ends(run)
		s.Logf("%s: %s: %s", name, r.Verdict.Phase, r.Verdict.Message)
		assert.False(s, succeeded, name)
		assert.Equal(s, verdict, r.Verdict.Phase, name)
		assert.Regexp(s, cause, s.said(run), name)
		records = append(records, r)
	}
	return records
}

func TestSoakMissingImageInBothEngines(t *testing.T) {
	parallel(t).checkEnds("", "Error", `startTimeout \(25s\).*ImagePullBackOff`, "entrypoint: echo", "startTimeout: 25s",
		"cluster: {image: lab.local/missing/ray:2.54.0}")
}

func TestSoakJobTimeoutInBothEngines(t *testing.T) {
	s := parallel(t)
	for _, r := range s.checkEnds(commonPool, "Failed", `ran longer than jobTimeout \(3s\) and was stopped`, s.ledger().job("never"),
		"jobTimeout: 3s") {
		assert.Equal(t, ray.Stopped, s.job(r).Status)
	}
}

func TestSoakRuntimeEnvCannotBeSetUp(t *testing.T) {
	s := parallel(t)
	l := s.ledger()
	s.checkEnds(commonPool, "Failed", `(?s)RUNTIME_ENV_SETUP_FAILURE.*missing\.zip`, l.job("never"),
		`runtimeEnv: {working_dir: "file:///missing.zip"}`)
	assert.Empty(t, l.lines())
}

func TestSoakJobRunsOutOfMemory(t *testing.T) {
	s := parallel(t)
	l := s.ledger()
	// Growing to 3 GB is past the worker's limit, and no more than the lab can spare.
	const grow = ` && python -c 'blocks = [b"x" * 10**8 for _ in range(30)]'`
	records := s.checkEnds(s.pool, "Failed", "memory", "entrypoint: "+l.write("ran")+grow, "driver: {cpus: 1}", "sharing: {idleTimeout: 30s}",
		"cluster: {workers: [{name: cpu, resources: {limits: {memory: 1Gi}}}]}")
	assert.Len(t, l.lines(), len(records))
}

func TestSoakQuotaRefusesTheCluster(t *testing.T) {
	s := alone(t)
	s.create(`{metadata: {name: $POOL}, spec: {hard: {count/rayclusters.ray.io: "0"}}}`, &corev1.ResourceQuota{})
	s.eventually("the quota counts", func(c *assert.CollectT) {
		assert.NotEmpty(c, s.run("kubectl", "get", "resourcequota", s.pool, "--output=jsonpath={.status.used}"))
	})
	s.checkEnds("", "Error", "startTimeout .*waiting for the namespace's ResourceQuota", "entrypoint: echo", "startTimeout: 5s")
}

func TestSoakQuotaAdmitsTheHeadAndRefusesTheWorkers(t *testing.T) {
	s := alone(t)
	quota := &corev1.ResourceQuota{}
	s.create(`{metadata: {name: $POOL}, spec: {hard: {requests.ephemeral-storage: 1Ki}}}`, quota)
	s.eventually("the quota counts", func(c *assert.CollectT) {
		assert.NotEmpty(c, s.run("kubectl", "get", "resourcequota", s.pool, "--output=jsonpath={.status.used}"))
	})
	run := argoInline(s, "", "python: import ray; ray.get(ray.remote(lambda:0).remote())",
		"cluster: {workers: [{name: cpu, resources: {requests: {ephemeral-storage: 1Mi}}}]}")
	s.awaitSaid(run, "ResourceQuota to admit the pods of cluster")
	cluster := s.records(run)[0].Cluster
	s.run("kubectl", "wait", "--for=condition=RayClusterProvisioned", "--timeout="+patience.String(), "raycluster/"+cluster.Name)
	// A job through the same dashboard shows that the step has had the time to submit its own.
	s.open(cluster)
	assert.Empty(t, s.jobs(cluster, run))
	require.NoError(t, api.Delete(t.Context(), quota))
	s.succeeds(run)
}

func TestSoakTokenChangesBetweenStepsOnAnotherDashboardPort(t *testing.T) {
	s := alone(t)
	wf := s.submit("", `
spec:
  templates:
  - {name: main, steps: [[{name: first, template: ray}], [{name: pause, template: pause}], [{name: second, template: ray}]]}
  - {name: pause, suspend: {}}
  - name: ray
    plugin:
      rayshare:
        entrypoint: echo
        cluster:
          workers: []
          head: {rayStartParams: {dashboard-port: "8266"}, env: [{name: RAY_STATE_SERVER_MAX_HTTP_REQUEST, value: "50"}]}`)
	s.awaitWorkflow(wf, "pauses", func(c *assert.CollectT, current *wfv1.Workflow) {
		assert.True(c, current.Status.AnyActiveSuspendNode())
	})
	s.run("kubectl", "patch", "secret", "rayshare-ray-token", "--type=merge", `--patch={"data": null}`)
	s.run("argo", "resume", wf.Name)
	s.succeeds(wf)
	assert.Len(t, s.clustersUsed(wf), 2)
}

const refusingPolicy = `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: $POOL}
spec:
  matchConstraints:
    objectSelector: {matchLabels: {rayshare.dev/pool: $POOL}}
    resourceRules: [{apiGroups: [ray.io], apiVersions: ["*"], operations: [CREATE], resources: [rayclusters]}]
  validations: [{expression: "false", message: clusters need a cost centre}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: $POOL}
spec: {policyName: $POOL, validationActions: [Deny]}
`

// apply creates the objects of a manifest, and deletes them when the test ends.
func (s *scenario) apply(manifest string) {
	kubectl := func(args ...string) {
		command := s.command("kubectl", append(args, "--filename=-")...)
		command.Stdin = strings.NewReader(s.expand(manifest))
		s.finish(command, 0)
	}
	kubectl("create")
	s.Cleanup(func() { kubectl("delete", "--ignore-not-found") })
}

func TestSoakAdmissionPolicyRefusesTheCluster(t *testing.T) {
	s := parallel(t)
	s.apply(refusingPolicy)
	s.eventually("the policy is in force", func(c *assert.CollectT) {
		said, _ := s.terminal(s.pool, "entrypoint: echo\nstartTimeout: 1s\n"+unschedulable).CombinedOutput()
		assert.Contains(c, string(said), "cost centre")
	})
	s.checkEnds(s.pool, "Failed", "clusters need a cost centre", "entrypoint: echo", unschedulable)
}
