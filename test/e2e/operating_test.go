//go:build e2e

package e2e

import (
	"bufio"
	"bytes"
	"io"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/engine"
)

func TestStatusAndDoctorDescribeTheLab(t *testing.T) {
	s := parallel(t)
	wf := argoInline(s, commonPool, "entrypoint: "+untilOpened)
	r := s.awaitRunning(wf)
	assert.Regexp(t, r.Cluster.Name+` +rayshare.dev/pool=e2e +busy +1/1 workers, 100m CPU, 1Gi memory .*workflow/`+wf.GetName()+` \(running\)`, s.run("rayshare", "status"))
	assert.Contains(t, s.run("rayshare", "doctor"), "Problems: 0. Could not be checked: 0.")
	s.open(r.Cluster)
	s.succeeds(wf)
	assert.Contains(t, s.run("kubectl", "describe", "raycluster", r.Cluster.Name), "ClusterCreated")
}

func TestLogsAndStatusNameAMissingImage(t *testing.T) {
	s := parallel(t)
	wf := s.submit(s.pool, oneStep("entrypoint: echo", "cluster: {workers: [], image: 'lab.local/ray:2.54.0-missing'}"))
	var followed bytes.Buffer
	follow := s.command("rayshare", "logs", "--follow", wf.Name)
	stderr, err := follow.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, follow.Start())
	s.eventually("status gives the reason", func(c *assert.CollectT) {
		assert.Regexp(c, `workflow/`+wf.Name+`, step .*ImagePullBackOff`, s.run("rayshare", "status"))
	})
	// If the reason never comes, the step's startTimeout ends the output.
	for lines := bufio.NewScanner(io.TeeReader(stderr, &followed)); lines.Scan() && !strings.Contains(lines.Text(), "ImagePullBackOff"); {
		t.Log(lines.Text())
	}
	assert.Regexp(t, "the job has not started: .*ImagePullBackOff", followed.String())

	s.run("argo", "terminate", wf.Name)
	_, err = io.Copy(&followed, stderr)
	require.NoError(t, err)
	assert.NoError(t, follow.Wait(), followed.String())
}

// restrictedRay gives the lab's default profile what the restricted Pod Security level asks for.
var restrictedRay = []string{
	"config.defaults.cluster.securityContext.runAsNonRoot=true", "config.defaults.cluster.securityContext.runAsUser=1000",
	"config.defaults.cluster.securityContext.seccompProfile.type=RuntimeDefault",
	"config.defaults.cluster.containerSecurityContext.allowPrivilegeEscalation=false",
	"config.defaults.cluster.containerSecurityContext.capabilities.drop={ALL}",
}

func TestSoakPackagedChartRunsTheMainJobInARestrictedNamespace(t *testing.T) {
	s := parallel(t).inNewNamespace()
	s.program("kubectl", "label", "namespace", s.namespace, "pod-security.kubernetes.io/enforce=restricted")
	s.install(s.workshop().dist("*.tgz"), append(restrictedRay, "networkPolicy.enabled=true")...)
	s.mainJob("workflow")
}

func TestSoakDoctorsFixForAMissingTokenSecretWorks(t *testing.T) {
	s := parallel(t).inNewNamespace()
	s.install(chartInTheCheckout, "config.profiles.default.cluster.workers[0].replicas=0")
	s.run("kubectl", "delete", "secret", "workflow.service-account-token")
	report, _ := s.finish(s.command("rayshare", "doctor"), 1)
	fix := regexp.MustCompile(`PROBLEM .*no Secret workflow.service-account-token.*\n +Fix: (.*)`).FindStringSubmatch(report)
	require.NotNil(t, fix, report)
	s.program("bash", "-c", fix[1])
	s.eventually("doctor is content", func(c *assert.CollectT) { assert.NoError(c, s.command("rayshare", "doctor").Run()) })

	report = s.run("rayshare", "doctor", "--smoke")
	t.Log(report)
	assert.Regexp(t, `ok +smoke test with a Workflow: job .* succeeded.*\nok +smoke test with a TaskRun: job .* succeeded`, report)
	s.eventually("the smoke tests have left nothing", func(c *assert.CollectT) {
		assert.Empty(c, s.run("kubectl", "get", "workflows,taskruns,rayclusters,rayjobs", "--output=name"))
	})
}

// agentAccess is what Argo's manual asks for, to use HTTP templates.
const agentAccess = `
{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
  metadata: {name: workflow.service-account-token, annotations: {kubernetes.io/service-account.name: workflow}}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: agent},
  rules: [{apiGroups: [argoproj.io], resources: [workflowtasksets, workflowtasksets/status], verbs: [list, watch, patch]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: agent},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: agent}, subjects: [{kind: ServiceAccount, name: workflow}]}
`

const secondPlugin = `
apiVersion: v1
kind: ConfigMap
metadata: {name: greeter-executor-plugin, labels: {workflows.argoproj.io/configmap-type: ExecutorPlugin}}
data:
  sidecar.container: |
    name: greeter
    image: lab.local/busybox:1
    ports: [{containerPort: 4355}]
    securityContext: {runAsNonRoot: true}
    resources: {requests: {cpu: 10m}, limits: {cpu: 500m, memory: 64Mi}}
    command: [nc, -ll, -p, "4355", -e, sh, -c]
    args:
      - |
        while read -r name value && [ ${#name} -gt 1 ]; do [ $name = Content-Length: ] && length=${value%?}; done
        reply={}
        head -c $length | grep -q greeter && reply='{"node": {"phase": "Succeeded", "message": "greetings"}}'
        printf 'HTTP/1.0 200 OK\r\n\r\n%s' "$reply"
`

func TestSoakHTTPTemplatesAndASecondPluginKeepWorking(t *testing.T) {
	s, other := parallel(t).inNewNamespace(), alone(t).inNewNamespace()
	s.install(chartInTheCheckout)
	s.apply(secondPlugin)
	other.apply(agentAccess)
	l := other.ledger()
	http := other.submit("", "spec: {templates: [{name: main, http: {url: '"+l.url+"/write/called/http'}}]}")
	both := s.submit("", `spec:
  templates:
  - {name: main, steps: [[{name: a, template: greet}], [{name: b, template: ray}], [{name: c, template: greet}]]}
  - {name: greet, plugin: {greeter: {}}}
  - {name: ray, plugin: {rayshare: {entrypoint: echo, `+headOnly+`}}}`)
	other.awaitEnd(http, wfv1.WorkflowSucceeded)
	assert.Equal(t, 1, l.count("called", "http"))
	assert.Regexp(t, "a: Succeeded greetings\nb: Succeeded job .*\nc: Succeeded greetings", summaryAtEnd(s, both))
	s.run("rayshare", "doctor")
}

func summaryAtEnd(s *scenario, wf *wfv1.Workflow) string {
	s.awaitEnd(wf, wfv1.WorkflowSucceeded)
	return summary(wf)
}

// The Lease's times bound the delay; this test shows that a successor does the work, and logs when.
func TestSoakKilledLeaderIsReplaced(t *testing.T) {
	s := alone(t).inNewNamespace()
	installed := s.install(chartInTheCheckout, "controller.replicas=2")
	wf := argoInline(s, "", "entrypoint: echo", unschedulable)
	s.awaitSaid(wf, "Insufficient cpu")
	leader, _, _ := strings.Cut(s.program("kubectl", "get", "lease", "rayshare-controller", "-n", installed.home,
		"--output=jsonpath={.spec.holderIdentity}"), "_")
	s.program("kubectl", "label", "pod", leader, "-n", installed.home, "leads=true")
	// Frozen, it can neither hand its Lease back nor be started again, as on a node that is lost.
	pids := s.signal(victim{installed.home, "leads=true", ""}, syscall.SIGSTOP)
	defer signalAll(pids, syscall.SIGKILL)
	killed := time.Now()
	require.NoError(t, api.Delete(t.Context(), wf))
	s.awaitGone(wf)
	t.Logf("the run was cleaned up %s after the leader's end", time.Since(killed).Round(100*time.Millisecond))
	assert.NotContains(t, s.program("kubectl", "get", "lease", "rayshare-controller", "-n", installed.home), leader)
}

func TestSoakUninstallWithRunsInFlight(t *testing.T) {
	s := parallel(t).inNewNamespace()
	const kinds = "configmaps,secrets,serviceaccounts,roles,rolebindings,leases,jobs,pods,deployments,services," +
		"rayclusters,rayjobs,stepactions,tasks,workflowtasksets"
	inventory := func(namespace string) []string {
		names := strings.Fields(s.program("kubectl", "get", kinds, "-n", namespace, "--output=name"))
		return slices.DeleteFunc(names, regexp.MustCompile(`/(default|workflow|kube-root-ca.crt)$`).MatchString)
	}
	installed := s.install(chartInTheCheckout)
	st := s.stage(running, s.pool, bothEngines, ownHead...)
	said := s.program("helm", "uninstall", "rayshare", "--namespace", installed.home)
	t.Log(said)
	assert.Contains(t, said, "RayCluster "+st.cluster.Name+" REMAINS")
	for _, run := range st.named {
		require.NoError(t, api.Get(t.Context(), client.ObjectKeyFromObject(run), run))
		assert.NotContains(t, run.GetFinalizers(), engine.Finalizer)
		require.NoError(t, api.Delete(t.Context(), run))
		s.awaitGone(run)
	}
	s.runs = nil
	// Helm 4 prints the hook's lines as one quoted string.
	command := regexp.MustCompile(`run: (kubectl delete [^"\\\n]*)`).FindStringSubmatch(said)
	require.NotNil(t, command)
	s.program("bash", "-c", command[1])
	s.eventually("nothing of ours is left", func(c *assert.CollectT) {
		assert.Empty(c, append(inventory(s.namespace), inventory(installed.home)...))
		assert.NotContains(c, s.program("kubectl", "get", "clusterroles,clusterrolebindings", "--output=name"), installed.home)
	})
}
