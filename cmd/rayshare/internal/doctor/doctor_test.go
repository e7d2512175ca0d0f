package doctor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	_ "github.com/rayshare/rayshare/argo/integration"
	"github.com/rayshare/rayshare/executor/engine/check"
	"github.com/rayshare/rayshare/executor/engine/check/checktest"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/internal/testenv"
	_ "github.com/rayshare/rayshare/tekton/integration"
)

// This API server has no CRDs at first.
func TestMain(m *testing.M) { testenv.Main(m) }

const chartValues = "namespaces={research},argo.serviceAccounts={workflow},tekton.serviceAccounts={pipeline},config.version=1"

func operatorManifest(namespace, name, image, more string) string {
	return fmt.Sprintf(`{apiVersion: apps/v1, kind: Deployment, metadata: {namespace: %s, name: %s}, spec: {selector: {matchLabels: {a: b}},
  template: {metadata: {labels: {a: b}}, spec: {serviceAccountName: argo, containers: [{name: main, image: "%s", %s}]}}}}`, namespace, name, image, more)
}

func pluginManifest(namespace, name, image string, port int) string {
	return fmt.Sprintf(`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: %s, name: %s, labels: {%s: ExecutorPlugin}},
  data: {sidecar.container: "{name: other, image: %s, args: [plugin], ports: [{containerPort: %d}],
    securityContext: {}, resources: {requests: {cpu: 1}, limits: {cpu: 1}}}"}}`, namespace, name, "workflows.argoproj.io/configmap-type", image, port)
}

// malformedCluster has a quantity that fits the CRD's pattern, and that Go's type refuses.
func malformedCluster(labels string) string {
	return `{apiVersion: ray.io/v1, kind: RayCluster, metadata: {namespace: research, name: edited, labels: {` + labels + `}},
  spec: {headGroupSpec: {template: {spec: {containers: [{name: ray, resources: {limits: {cpu: "1e1.5"}}}]}}}}}`
}

func leaseRenewed(ago time.Duration) string {
	return `spec: {renewTime: "` + time.Now().Add(-ago).UTC().Format("2006-01-02T15:04:05.000000Z") + `"}`
}

// site is the chart's objects and the other projects' Deployments. Each change is undone when its test ends.
type site struct {
	*testing.T
	api     client.Client
	objects map[string]*unstructured.Unstructured
	options Options
	config  *rest.Config
}

func (s *site) Context() context.Context { return context.WithoutCancel(s.T.Context()) }

// create also does what Kubernetes' controllers would: it fills token Secrets, and makes Deployments available.
func (s *site) create(object *unstructured.Unstructured) {
	if strings.HasSuffix(object.GetName(), ".service-account-token") {
		require.NoError(s, unstructured.SetNestedField(object.Object, "token", "stringData", "token"))
	}
	created := object.DeepCopy()
	require.NoError(s, s.api.Create(s.Context(), created))
	if object.GetKind() == "Deployment" {
		s.setAvailable(created, 1)
	}
}

func (s *site) setAvailable(deployment client.Object, n int) {
	patch := fmt.Appendf(nil, `{"status": {"replicas": 1, "readyReplicas": 1, "availableReplicas": %d}}`, n)
	require.NoError(s, s.api.Status().Patch(s.Context(), deployment, client.RawPatch(types.MergePatchType, patch)))
}

func (s *site) add(manifest string) {
	for _, object := range testenv.Objects(s, manifest) {
		if object.GetAnnotations()["helm.sh/hook"] == "" {
			s.create(object)
			s.objects[object.GetKind()+" "+object.GetName()] = cmp.Or(s.objects[object.GetKind()+" "+object.GetName()], object)
			s.Cleanup(func() { assert.NoError(s, s.api.Delete(s.Context(), object)) })
		}
	}
}

func (s *site) remove(name string) {
	require.NoError(s, s.api.Delete(s.Context(), s.objects[name]))
	s.Cleanup(func() { s.create(s.objects[name]) })
}

func (s *site) patch(name, change string) *unstructured.Unstructured {
	patch, err := yaml.YAMLToJSON([]byte(change))
	require.NoError(s, err)
	object := s.objects[name].DeepCopy()
	require.NoError(s, s.api.Patch(s.Context(), object, client.RawPatch(types.StrategicMergePatchType, patch)))
	s.Cleanup(func() {
		require.NoError(s, s.api.Delete(s.Context(), object))
		s.create(s.objects[name])
	})
	return object
}

func (s *site) patchContainer(deployment, fields string) {
	s.patch("Deployment "+deployment, "spec: {template: {spec: {containers: [{name: main, "+fields+"}]}}}")
}

// expect waits until the results that are not ok match the patterns, since permissions take a moment to change.
func (s *site) expect(patterns ...string) {
	s.Helper()
	require.EventuallyWithT(s, func(c *assert.CollectT) {
		results, err := Examine(s.Context(), s.config, s.options)
		require.NoError(c, err)
		results = slices.DeleteFunc(results, func(result check.Result) bool { return result.Status == check.OK })
		require.Len(c, results, len(patterns))
		for i, result := range results {
			assert.Regexp(c, patterns[i], fmt.Sprintf("%s %s: %s; fix: %s", result.Status, result.Check, result.Detail, result.Fix))
			assert.Equal(c, result.Status != check.Unknown, result.Fix != "")
		}
	}, testenv.Patience, testenv.Tick)
}

func (s *site) expectOK(title, pattern string) {
	s.Helper()
	require.EventuallyWithT(s, func(c *assert.CollectT) {
		results, err := Examine(s.Context(), s.config, s.options)
		require.NoError(c, err)
		i := slices.IndexFunc(results, func(result check.Result) bool { return result.Check == title && result.Status == check.OK })
		require.GreaterOrEqual(c, i, 0)
		assert.Regexp(c, pattern, results[i].Detail)
	}, testenv.Patience, testenv.Tick)
}

func (s *site) install() {
	require.NoError(s, testenv.Install(s.Context(), testenv.Ray, testenv.Argo, testenv.Tekton, testenv.TektonTasks, testenv.Kueue))
	s.api = testenv.Anything(s)
	rendered, err := testenv.RenderChart(s, chartValues)
	require.NoError(s, err, rendered)
	s.add(strings.Join([]string{
		rendered,
		"{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: research, name: workflow}}",
		"{apiVersion: v1, kind: ServiceAccount, metadata: {namespace: research, name: pipeline}}",
		"{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {namespace: rayshare-system, name: rayshare-controller}, " +
			leaseRenewed(-time.Hour) + "}",
		operatorManifest("argo", "argo-workflow-controller", "registry:5000/controller:v3.7.18",
			`env: [{name: ARGO_EXECUTOR_PLUGINS, value: "true"}, {name: ARGO_AGENT_CPU_LIMIT, value: "1"}]`),
		`{apiVersion: v1, kind: ConfigMap, metadata: {namespace: default, name: feature-flags},
  data: {running-in-environment-with-injected-sidecars: "false"}}`,
		operatorManifest("default", "kuberay-operator", "operator:v1.8.0", ""),
		operatorManifest("default", "kueue-controller-manager", "kueue:main", ""),
		operatorManifest("default", "tekton-pipelines-controller", "controller:v1.16.0@sha256:abc", ""),
		pluginManifest("argo", "slack-executor-plugin", "slack", 4355),
	}, "\n---\n"))
}

type fault struct {
	cause    func(*site)
	findings []string
}

func removing(name string, findings ...string) fault {
	return fault{func(s *site) { s.remove(name) }, findings}
}

func patching(name, change string, findings ...string) fault {
	return fault{func(s *site) { s.patch(name, change) }, findings}
}

func adding(manifest string, findings ...string) fault {
	return fault{func(s *site) { s.add(manifest) }, findings}
}

func starting(deployment, fields string, findings ...string) fault {
	return fault{func(s *site) { s.patchContainer(deployment, fields) }, findings}
}

func stopping(deployment, finding string) fault {
	return fault{func(s *site) { s.setAvailable(s.patch("Deployment "+deployment, "{}"), 0) }, []string{finding}}
}

const (
	noPlugins    = `env: [{name: ARGO_EXECUTOR_PLUGINS, value: ""}]`
	onlyLabelled = "spec: {template: {spec: {containers: [{name: controller, args: [--labelled-namespaces=true]}]}}}"
)

var faults = map[string]fault{
	"KubeRay is old": starting("kuberay-operator", "image: operator:v1.3.2",
		"problem KubeRay: version 1.3.2 is too old; fix: upgrade .* to 1.4"),
	"KubeRay lacks tokens": starting("kuberay-operator", "image: operator:v1.5.1",
		"advice KubeRay's tokens: .*fix: upgrade KubeRay to 1.6"),
	"KubeRay is newer": starting("kuberay-operator", "image: operator:v1.9.0",
		"advice KubeRay: .*not been tested with .tested: 1.4 to 1.8"),
	"Argo 4 is slow": starting("argo-workflow-controller", "image: controller:v4.0.5",
		"advice Argo's requeue time: .*every 10s.*fix: kubectl .* DEFAULT_REQUEUE_TIME=2s"),
	"Argo's agent is slow": starting("argo-workflow-controller", "env: [{name: ARGO_AGENT_CPU_LIMIT, $patch: delete}]",
		"advice Argo's agent: .*fix: kubectl .* ARGO_AGENT_CPU_LIMIT=1"),
	"Tekton waits": patching("ConfigMap feature-flags", "data: {running-in-environment-with-injected-sidecars: null}",
		"advice Tekton's wait for sidecars: .*fix: .* patch configmap feature-flags"),
	"Argo 4 is quick": starting("argo-workflow-controller",
		"image: controller:v4.0.5, env: [{name: DEFAULT_REQUEUE_TIME, value: 1s}]"),
	"the namespace lacks its label": patching("Deployment rayshare-controller", onlyLabelled,
		"problem controller: no Deployment.*fix: .*label namespace research rayshare.dev/enabled=true"),
	"the namespace has joined": {func(s *site) {
		s.patch("Deployment rayshare-controller", onlyLabelled)
		s.add(operatorManifest("default", "rayshare-controller", "x", "args: [--labelled-namespaces=true]"))
		label := func(value string) {
			patch := fmt.Appendf(nil, `{"metadata": {"labels": {"rayshare.dev/enabled": %q}}}`, value)
			require.NoError(s, s.api.Patch(s.Context(), s.objects["Namespace research"].DeepCopy(), client.RawPatch(types.MergePatchType, patch)))
		}
		label("true")
		s.Cleanup(func() { label("false") })
	}, nil},
	"KubeRay watches elsewhere": starting("kuberay-operator", "args: [--watch-namespace, other]",
		"problem KubeRay: .* does not watch namespace research"),
	"KubeRay watches here":    starting("kuberay-operator", `args: ["--watch-namespace=other,research"]`),
	"KubeRay is down":         stopping("kuberay-operator", "problem KubeRay: .* no available pod"),
	"KubeRay is out of sight": removing("Deployment kuberay-operator", "unknown KubeRay"),
	"Kueue is down":           stopping("kueue-controller-manager", "problem Kueue: .* no available pod"),
	"Tekton is old": starting("tekton-pipelines-controller", "image: controller:v0.68.0",
		"problem Tekton: version 0.68.0 is too old"),
	"Tekton is down": stopping("tekton-pipelines-controller", "problem Tekton: .* no available pod"),
	"Argo is down":   stopping("argo-workflow-controller", "problem Argo: .* no available pod"),
	"Argo serves only its own": starting("argo-workflow-controller", "args: [--namespaced]",
		"problem Argo: .* does not watch namespace research"),
	"Argo serves only this": starting("argo-workflow-controller", "args: [--namespaced, --managed-namespace, research]"),
	"plugins are off": starting("argo-workflow-controller", noPlugins,
		"problem .*fix: kubectl -n argo set env deployment/argo-workflow-controller ARGO_EXECUTOR_PLUGINS=true"),
	"plugins are on by a flag": starting("argo-workflow-controller", noPlugins+", args: [--executor-plugins]"),
	"plugins may be on": starting("argo-workflow-controller", noPlugins+", envFrom: [{configMapRef: {name: x}}]",
		"unknown Argo's executor plugins"),
	"Argo has another account": patching("Deployment argo-workflow-controller", "spec: {template: {spec: {serviceAccountName: its}}}",
		"problem .*argo/its may not: patch workflowtasksets.argoproj.io/status; fix: .*serviceAccount=its"),
	"no plugin": removing("ConfigMap rayshare-executor-plugin", "problem Argo plugin: .* no valid ConfigMap"),
	"the plugin twice": adding(pluginManifest("research", "old-executor-plugin", "rayshare", 1),
		"problem .*installed twice.*fix: kubectl -n research delete configmap old-executor-plugin"),
	"the plugin in Argo's own": adding(pluginManifest("argo", "rayshare-executor-plugin", "x", 1),
		"problem .*Argo's own namespace.*fix: kubectl -n argo delete configmap"),
	"another plugin on our port": adding(pluginManifest("research", "mail-executor-plugin", "mail", 4368),
		"problem .*same port, 4368; fix: .*argo.plugin.port"),
	"no token for the plugin": removing("Secret rayshare-executor-plugin.service-account-token",
		"problem .*no Secret rayshare-executor-plugin.service-account-token.*create -f -"),
	"no token for the workflow": removing("Secret workflow.service-account-token",
		"problem .*no Secret workflow.service-account-token.*create -f -"),
	"an empty token":      patching("Secret workflow.service-account-token", "data: {token: null}", "problem .*holds no token"),
	"no token for Ray":    removing("Secret rayshare-ray-token", "problem Ray's token"),
	"no workflow account": removing("ServiceAccount workflow", "problem .*no ServiceAccount workflow.*create serviceaccount workflow"),
	"the plugin has no role": removing("RoleBinding rayshare-executor-plugin",
		"problem .*rayshare-executor-plugin may not: get rayclusters.ray.io"),
	"the agent has no role": removing("Role rayshare-argo-agent",
		"problem .*workflow may not: patch workflowtasksets.argoproj.io/status, list"),
	"Tekton's step has no role":  removing("Role rayshare-tekton-step", "problem .*pipeline may not: .*tekton.serviceAccounts"),
	"the controller has no role": removing("Role rayshare-controller", "problem controller's permissions: .*delete rayclusters"),
	"no view of priority classes": removing("ClusterRole rayshare-system-rayshare-priorities", "may not: get workloadpriorityclasses",
		"may not: get workloadpriorityclasses"),
	"no StepAction": removing("StepAction rayshare", "problem Tekton StepAction.*fix: upgrade the release"),
	"no Task":       removing("Task rayshare", "problem .*no Task rayshare"),
	"a misspelled configuration": patching("ConfigMap rayshare", "data: {config.yaml: 'profile: {}'}",
		`problem configuration: .*did you mean "profiles"`),
	"a wrong default": patching("ConfigMap rayshare", "data: {config.yaml: 'defaults: {sharing: {keep: maybe}}'}",
		"problem configuration: .*defaults.sharing.keep"),
	"no configuration": removing("ConfigMap rayshare"),
	"no controller":    removing("Deployment rayshare-controller", "problem controller: no Deployment"),
	"two controllers": adding(operatorManifest("default", "rayshare-controller", "x", `args: ["--namespaces=a,research"]`),
		"problem controller: both", "problem controller's permissions"),
	"the controller is down":   stopping("rayshare-controller", "problem controller: .* no available pod"),
	"the controller never led": removing("Lease rayshare-controller", "problem controller: .*no replica leads"),
	"a cluster stops the cache": adding(malformedCluster("app.kubernetes.io/managed-by: rayshare"),
		"problem controller's cache: RayCluster edited .*quantit.*fix: kubectl -n research edit raycluster edited"),
	"somebody's broken cluster": adding(malformedCluster("")),
	"the leader hangs":          patching("Lease rayshare-controller", leaseRenewed(time.Hour), "problem controller: .*no replica leads"),
	"an account that is not listed": {func(s *site) { s.options.Account = "rayshare-executor-plugin" }, []string{
		"problem Tekton account .*fix: add rayshare-executor-plugin to the chart's tekton.serviceAccounts",
	}},
	"an account of one engine": {func(s *site) { s.options.Account = "pipeline" }, nil},
	"an account's own first Secret": patching("ServiceAccount workflow", "secrets: [{name: rayshare-ray-token}]",
		"problem .*Secret rayshare-ray-token holds no token.*put workflow.service-account-token first"),
	"a plugin that Argo ignores": patching("ConfigMap rayshare-executor-plugin", "data: {sidecar.container: '{name: rayshare}'}",
		"problem .*no valid ConfigMap"),
	"another plugin lacks its account": patching("ConfigMap slack-executor-plugin", "data: {sidecar.automountServiceAccountToken: 'true'}",
		"problem other plugin slack-executor-plugin: there is no ServiceAccount"),
	"KubeRay reads a file": starting("kuberay-operator", "args: [--config=/etc/config.yaml]", "unknown KubeRay: .*watchNamespace"),
	"a problem spares the smoke test": {func(s *site) { s.remove("Task rayshare"); s.options.Smoke = true },
		[]string{"no Task", "unknown smoke test: not run"}},
	"no engine picks the smoke runs up": {func(s *site) {
		s.options.Smoke, s.options.SmokeImage, s.options.SmokeTimeout = true, "rayproject/ray:2.54.0", time.Millisecond
	}, []string{"problem smoke test with a Workflow: no engine has picked it up",
		"problem smoke test with a TaskRun: no engine has picked it up"}},
	"the caller may read nothing": {func(s *site) {
		s.config = rest.CopyConfig(s.config)
		s.config.Impersonate.UserName = "nobody"
	}, slices.Repeat([]string{`^unknown .*"nobody" cannot`}, 14)},
}

const oldKueue = `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: olds.kueue.x-k8s.io}, spec: {group: kueue.x-k8s.io,
  scope: Cluster, names: {kind: Old, plural: olds}, versions: [{name: v1beta1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}`

func TestDoctorFindsEachFaultAndNoOther(t *testing.T) {
	whole := site{T: t, api: testenv.Anything(t), objects: map[string]*unstructured.Unstructured{},
		options: Options{Namespace: "research"}, config: testenv.API.Config}
	_, err := Examine(t.Context(), whole.config, whole.options)
	require.ErrorContains(t, err, "there is no namespace research")
	for _, name := range []string{"research", "argo", "rayshare-system"} {
		whole.add("{apiVersion: v1, kind: Namespace, metadata: {name: " + name + "}}")
	}
	whole.add(oldKueue)
	whole.expect("problem KubeRay: .*not installed", "problem Kueue: .*v1beta2", "problem controller", "problem Ray's token",
		"problem engines: neither")
	whole.install()
	whole.expect()
	for name, fault := range faults {
		t.Run(name, func(t *testing.T) {
			s := whole
			s.T = t
			fault.cause(&s)
			s.expect(fault.findings...)
		})
	}
	whole.expect()

	t.Run("memoize", func(t *testing.T) {
		s := whole
		s.T = t
		s.expectOK("Argo's memoize", "may not create and update ConfigMaps.*kubectl -n argo create role")
		s.add(`{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {namespace: argo, name: memoize},
  rules: [{apiGroups: [""], resources: [configmaps], verbs: [create, update]}]}`)
		s.add(`{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {namespace: argo, name: memoize},
  roleRef: {kind: Role, name: memoize}, subjects: [{kind: ServiceAccount, namespace: argo, name: argo}]}`)
		s.expectOK("Argo's memoize", "may store results")
	})
}

func TestControllersNeedsAreWhatTheChartGrants(t *testing.T) {
	assert.ElementsMatch(t, checktest.Granted(t, "controller", "queues", "namespaces"), controllerNeeds(registry.All()))
}
