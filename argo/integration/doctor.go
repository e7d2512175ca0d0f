package integration

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/argoproj/argo-workflows/v3/pkg/apis/workflow"
	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/argoproj/argo-workflows/v3/pkg/plugins/spec"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/rayshare/rayshare/executor/engine/check"
	"github.com/rayshare/rayshare/internal/kube"
)

const (
	pluginName      = "rayshare-executor-plugin"
	agentRole       = "rayshare-argo-agent"
	pluginTypeLabel = "workflows.argoproj.io/configmap-type"
)

var workflowController = check.Operator{Name: "Argo", Suffix: "workflow-controller", Tested: [2]string{"3.6", "4.0"},
	Serves: func(d check.Deployment, namespace string) bool {
		if managed := argoSetting(d, "managed-namespace"); managed != "" && argoNamespaced(d) {
			return managed == namespace
		}
		return !argoNamespaced(d) || d.Namespace == namespace
	}}

// argoSetting reads a flag, or else the variable that Argo takes in its place.
func argoSetting(d check.Deployment, flag string) string {
	value := d.Flag(flag)
	for _, variable := range d.Container().Env {
		if value == "" && variable.Name == "ARGO_"+strings.ToUpper(strings.ReplaceAll(flag, "-", "_")) {
			value = variable.Value
		}
	}
	return value
}

func isTrue(text string) bool {
	value, err := strconv.ParseBool(text)
	return err == nil && value
}

func argoNamespaced(d check.Deployment) bool { return isTrue(argoSetting(d, "namespaced")) }

var (
	taskSetStatus = check.Needs("patch", "workflowtasksets.argoproj.io/status")
	runNeeds      = slices.Concat(check.Needs("get list watch patch", "workflows.argoproj.io"),
		check.Needs("get list watch", "workflowtasksets.argoproj.io"))
	pluginNeeds = slices.Concat(check.StepNeeds, taskSetStatus, runNeeds, check.Needs("create", "events"))
	agentNeeds  = slices.Concat(taskSetStatus, check.Needs("list watch", "workflowtasksets.argoproj.io"))

	doctor = &check.Engine{
		Resource: "argoproj.io/v1alpha1/workflows", Role: agentRole, ControllerNeeds: runNeeds, Check: checkArgo, SmokeRun: smokeRun,
		IfIgnored: "if Argo has an instanceID, pass --smoke-label workflows.argoproj.io/controller-instanceid=ID; else read Argo's log",
	}
)

func checkArgo(ctx context.Context, e *check.Exam) []string {
	d, found := e.CheckOperator(workflowController)
	if found {
		checkPluginsEnabled(e, d)
		checkRequeueTime(e, d)
		checkAgentCPU(e, d)
		e.CheckPermissions(ctx, "Argo's permissions", check.AccountOf(d), taskSetStatus, fmt.Sprintf(
			"without it workflows stall after a step; set the chart's argo.controller.namespace=%s and argo.controller.serviceAccount=%s",
			d.Namespace, check.AccountOf(d).Name))
		checkMemoize(ctx, e, check.AccountOf(d))
	}
	checkPlugin(ctx, e, d)
	checkEmptyPlugins(ctx, e)
	checkAgentAccount(ctx, e, "Argo plugin", pluginName, pluginNeeds, check.Reinstall)
	accounts := e.Accounts(ctx, "Argo account", agentRole)
	for _, name := range accounts {
		checkAgentAccount(ctx, e, "Argo account", name, agentNeeds, "add "+name+" to the chart's argo.serviceAccounts")
	}
	return accounts
}

// checkAgentAccount checks an account whose token the agent pod mounts from a Secret.
func checkAgentAccount(ctx context.Context, e *check.Exam, role, name string, wanted []check.Need, fix string) {
	if stored := e.CheckAccount(ctx, role, name, wanted, fix); stored != nil {
		checkTokenSecret(ctx, e, role+" "+name, stored)
	}
}

func smokeRun(object metav1.ObjectMeta, serviceAccount string, step []byte, timeout time.Duration) (client.Object, func() check.Progress) {
	run := &wfv1.Workflow{ObjectMeta: object, Spec: wfv1.WorkflowSpec{
		ServiceAccountName: serviceAccount, Entrypoint: "smoke", ActiveDeadlineSeconds: new(int64(timeout.Seconds()) + 1),
		Templates: []wfv1.Template{{Name: "smoke", Plugin: &wfv1.Plugin{Object: wfv1.Object{Value: fmt.Appendf(nil, `{"rayshare": %s}`, step)}}}},
	}}
	return run, func() check.Progress {
		status := run.Status
		return check.Progress{Taken: status.Phase != "", Ended: status.Phase.Completed(), Succeeded: status.Successful(),
			Message: cmp.Or(status.Nodes[run.Name].Message, status.Message)}
	}
}

// checkEmptyPlugins reads no typed objects, since Argo's types refuse an empty plugin.
func checkEmptyPlugins(ctx context.Context, e *check.Exam) {
	const title, most = "Argo's templates", 500
	var found []string
	for _, kind := range []string{workflow.WorkflowTemplateKind, workflow.CronWorkflowKind, workflow.WorkflowKind} {
		list := kube.Projection{Kind: wfv1.SchemeGroupVersion.WithKind(kind)}.NewList()
		if err := e.List(ctx, list, client.InNamespace(e.Namespace), client.Limit(most)); client.IgnoreNotFound(err) != nil &&
			!meta.IsNoMatchError(err) {
			e.Unknown(title, err)
			return
		}
		for _, item := range list.Items {
			if hasEmptyPlugin(item.Object["spec"]) {
				found = append(found, kind+" "+item.GetName())
			}
		}
	}
	if len(found) == 0 {
		e.OK(title, "none has an empty plugin")
	} else {
		e.Advise(title, fmt.Sprintf("%.300s: a template has an empty plugin, which nothing will run", strings.Join(found, ", ")), heraCure)
	}
}

func hasEmptyPlugin(value any) bool {
	switch value := value.(type) {
	case []any:
		return slices.ContainsFunc(value, hasEmptyPlugin)
	case map[string]any:
		if plugin, found := value["plugin"].(map[string]any); found {
			return len(plugin) == 0
		}
		return slices.ContainsFunc(slices.Collect(maps.Values(value)), hasEmptyPlugin)
	}
	return false
}

// checkMemoize finds no problem, since few workflows memoize. Argo fails a pod whose result it cannot
// store, but for a plugin step it only logs that.
func checkMemoize(ctx context.Context, e *check.Exam, controller check.Account) {
	const title = "Argo's memoize"
	for _, n := range check.Everywhere(check.Needs("create update", "configmaps")) {
		n.Namespace = controller.Namespace
		switch allowed, err := e.Allowed(ctx, controller, n); {
		case err != nil:
			e.Unknown(title, err)
			return
		case !allowed:
			e.OK(title, fmt.Sprintf("off: account %s may not create and update ConfigMaps in its namespace, "+
				"so a step with memoize runs every time; to use it: "+
				"kubectl -n %s create role memoize --verb=create,update --resource=configmaps && "+
				"kubectl -n %[2]s create rolebinding memoize --role=memoize --serviceaccount=%[2]s:%[3]s", controller, controller.Namespace,
				controller.Name))
			return
		}
	}
	e.OK(title, fmt.Sprintf("account %s may store results", controller))
}

func checkPluginsEnabled(e *check.Exam, d check.Deployment) {
	const title, variable = "Argo's executor plugins", "ARGO_EXECUTOR_PLUGINS"
	indirect := len(d.Container().EnvFrom) > 0 ||
		slices.ContainsFunc(d.Container().Env, func(v corev1.EnvVar) bool { return v.Name == variable && v.ValueFrom != nil })
	switch {
	case isTrue(argoSetting(d, "executor-plugins")):
		e.OK(title, "enabled")
	case indirect:
		e.Unknown(title, fmt.Errorf("%s takes variables from other objects; check that %s=true is among them", d, variable))
	default:
		e.Problem(title, "not enabled in "+d.String(), fmt.Sprintf("kubectl -n %s set env deployment/%s %s=true", d.Namespace, d.Name, variable))
	}
}

// checkRequeueTime is for Argo 4, which no change to a Workflow wakes before its tick.
func checkRequeueTime(e *check.Exam, d check.Deployment) {
	const title, variable, wanted = "Argo's requeue time", "DEFAULT_REQUEUE_TIME", 2 * time.Second
	if d.Version() == nil || d.Before("4.0") {
		return
	}
	tick := 10 * time.Second
	for _, set := range d.Container().Env {
		if parsed, err := time.ParseDuration(set.Value); set.Name == variable && err == nil {
			tick = parsed
		}
	}
	if tick <= wanted {
		e.OK(title, tick.String())
		return
	}
	e.Advise(title, fmt.Sprintf("Argo 4 looks at a workflow only every %s, unless %s comes from another object, "+
		"and needs two looks after each Ray step", tick, variable),
		fmt.Sprintf("kubectl -n %s set env deployment/%s %s=%s", d.Namespace, d.Name, variable, wanted))
}

// checkAgentCPU takes any limit that somebody has set as their choice.
func checkAgentCPU(e *check.Exam, d check.Deployment) {
	const title, variable = "Argo's agent", "ARGO_AGENT_CPU_LIMIT"
	if slices.ContainsFunc(d.Container().Env, func(v corev1.EnvVar) bool { return v.Name == variable }) {
		e.OK(title, variable+" is set")
		return
	}
	e.Advise(title, fmt.Sprintf("it starts on a tenth of a CPU, unless %s comes from another object, "+
		"which costs each workflow about a second", variable),
		fmt.Sprintf("kubectl -n %s set env deployment/%s %s=1", d.Namespace, d.Name, variable))
}

// sidecar is a plugin that Argo adds to the agent pods of the namespace.
type sidecar struct {
	client.ObjectKey
	container corev1.Container
	// hasAccount is set if the agent pod also mounts the token of an account of the plugin's name.
	hasAccount bool
}

func (p sidecar) ours() bool {
	return p.Name == pluginName || slices.Contains(p.container.Args, "plugin") && strings.Contains(p.container.Image, "rayshare")
}

func (p sidecar) port() int32 { return p.container.Ports[0].ContainerPort }

func listPlugins(ctx context.Context, e *check.Exam, namespaces []string) ([]sidecar, error) {
	var plugins []sidecar
	for _, namespace := range slices.Compact(namespaces) {
		var list corev1.ConfigMapList
		if err := e.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabels{pluginTypeLabel: "ExecutorPlugin"}); err != nil {
			return nil, err
		}
		for i := range list.Items {
			data := list.Items[i].Data
			p := sidecar{ObjectKey: client.ObjectKeyFromObject(&list.Items[i]), hasAccount: data["sidecar.automountServiceAccountToken"] == "true"}
			// Argo ignores one that it finds invalid.
			if yaml.UnmarshalStrict([]byte(data["sidecar.container"]), &p.container) == nil &&
				(spec.Sidecar{Container: p.container}).Validate() == nil {
				plugins = append(plugins, p)
			}
		}
	}
	return plugins, nil
}

// checkPlugin looks at Argo's own namespace too, if the Deployment of its controller is known.
func checkPlugin(ctx context.Context, e *check.Exam, controller check.Deployment) {
	const title = "Argo plugin"
	namespaces := []string{e.Namespace}
	if controller.Deployment != nil {
		namespaces = append(namespaces, controller.Namespace)
	}
	plugins, err := listPlugins(ctx, e, namespaces)
	if err != nil {
		e.Unknown(title, err)
		return
	}
	own := slices.IndexFunc(plugins, func(p sidecar) bool { return p.Namespace == e.Namespace && p.Name == pluginName })
	before := len(e.Results)
	if own < 0 {
		e.Problem(title, fmt.Sprintf("namespace %s has no valid ConfigMap %s with the label %s=ExecutorPlugin", e.Namespace, pluginName,
			pluginTypeLabel),
			check.Reinstall+"; Argo wants both requests and limits in argo.plugin.resources")
	}
	for i, p := range plugins {
		remove := fmt.Sprintf("kubectl -n %s delete configmap %s", p.Namespace, p.Name)
		switch {
		case p.ours() && controller.Deployment != nil && p.Namespace == controller.Namespace && !argoNamespaced(controller):
			e.Problem(title, fmt.Sprintf("ConfigMap %s is in Argo's own namespace, so Argo adds it to the agent pods of all namespaces",
				p.ObjectKey), remove)
		case own < 0 || i == own:
		case p.ours():
			e.Problem(title, fmt.Sprintf("it is installed twice: as %s and as %s", plugins[own].ObjectKey, p.ObjectKey), remove)
		case p.port() == plugins[own].port():
			e.Problem(title, fmt.Sprintf("the plugin %s has the same port, %d", p.ObjectKey, p.port()),
				"set the chart's argo.plugin.port to another")
		case p.hasAccount:
			// Without its token, the whole agent pod cannot start.
			checkAgentAccount(ctx, e, "other plugin", p.Name, nil, "")
		}
	}
	if !slices.ContainsFunc(e.Results[before:], func(result check.Result) bool { return result.Check == title }) {
		e.OK(title, "installed once, with a port of its own")
	}
}

// checkTokenSecret picks the Secret as Argo does.
func checkTokenSecret(ctx context.Context, e *check.Exam, title string, stored *corev1.ServiceAccount) {
	name, secret := cmp.Or(stored.Annotations["workflows.argoproj.io/service-account-token.name"],
		stored.Name+".service-account-token"), &corev1.Secret{}
	create := fmt.Sprintf(`echo '{"apiVersion": "v1", "kind": "Secret", "type": "%s", `+
		`"metadata": {"name": "%s", "annotations": {"%s": "%s"}}}' | kubectl -n %s create -f -`,
		corev1.SecretTypeServiceAccountToken, name, corev1.ServiceAccountNameKey, stored.Name, e.Namespace)
	replace := fmt.Sprintf("kubectl -n %s delete secret %s; %s", e.Namespace, name, create)
	if len(stored.Secrets) > 0 && stored.Secrets[0].Name != name {
		create = fmt.Sprintf("Argo takes the first of an account's secrets for its token; put %s first: kubectl -n %s edit serviceaccount %s",
			name, e.Namespace, stored.Name)
		name, replace = stored.Secrets[0].Name, create
	}
	switch {
	case !e.Present(ctx, title, "Secret", name, secret, create):
	case secret.Annotations[corev1.ServiceAccountNameKey] != stored.Name || len(secret.Data[corev1.ServiceAccountTokenKey]) == 0:
		e.Problem(title, fmt.Sprintf("Secret %s holds no token of that account", name), replace)
	default:
		e.OK(title, "Secret "+name+" holds its token")
	}
}
