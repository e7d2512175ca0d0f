package doctor

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/argoproj/argo-workflows/v3/pkg/plugins/spec"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

const (
	pluginName      = "rayshare-executor-plugin"
	pluginTypeLabel = "workflows.argoproj.io/configmap-type"
)

var argo = operator{name: "Argo", suffix: "workflow-controller", tested: "3.7", serves: func(d deployment, namespace string) bool {
	if managed := argoSetting(d, "managed-namespace"); managed != "" && argoNamespaced(d) {
		return managed == namespace
	}
	return !argoNamespaced(d) || d.Namespace == namespace
}}

// argoSetting reads a flag, or else the variable that Argo takes in its place.
func argoSetting(d deployment, flag string) string {
	value := d.flag(flag)
	for _, variable := range d.container().Env {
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

func argoNamespaced(d deployment) bool { return isTrue(argoSetting(d, "namespaced")) }

func (e *exam) checkArgo(ctx context.Context) {
	if !e.inUse(argo.name, "argo", "argoproj.io/v1alpha1/workflows") {
		return
	}
	d, found := e.checkOperator(argo)
	if found {
		e.checkPluginsEnabled(d)
		e.checkPermissions(ctx, "Argo's permissions", accountOf(d), taskSetStatus, fmt.Sprintf(
			"without it workflows stall after a step; set the chart's argo.controller.namespace=%s and argo.controller.serviceAccount=%s", d.Namespace, accountOf(d).name))
		e.checkMemoize(ctx, accountOf(d))
	}
	e.checkPlugin(ctx, d)
	e.checkAccount(ctx, "Argo plugin", pluginName, argoPluginNeeds, true, reinstall)
	accounts := e.accounts(ctx, "Argo account", argoRole)
	for _, name := range accounts {
		e.checkAccount(ctx, "Argo account", name, argoAgentNeeds, true, "add "+name+" to the chart's argo.serviceAccounts")
	}
	if len(accounts) > 0 {
		e.runAs["argo"] = accounts[0]
	}
}

// checkMemoize finds no problem, since few workflows memoize. Argo fails a pod whose result it cannot
// store, but for a plugin step it only logs that.
func (e *exam) checkMemoize(ctx context.Context, controller account) {
	const check = "Argo's memoize"
	for _, n := range everywhere(needs("create update", "configmaps")) {
		n.Namespace = controller.namespace
		switch allowed, err := e.allowed(ctx, controller, n); {
		case err != nil:
			e.unknown(check, err)
			return
		case !allowed:
			e.ok(check, fmt.Sprintf("off: account %s may not create and update ConfigMaps in its namespace, so a step with memoize runs every time; to use it: "+
				"kubectl -n %s create role memoize --verb=create,update --resource=configmaps && "+
				"kubectl -n %[2]s create rolebinding memoize --role=memoize --serviceaccount=%[2]s:%[3]s", controller, controller.namespace, controller.name))
			return
		}
	}
	e.ok(check, fmt.Sprintf("account %s may store results", controller))
}

func (e *exam) checkPluginsEnabled(d deployment) {
	const check, variable = "Argo's executor plugins", "ARGO_EXECUTOR_PLUGINS"
	indirect := len(d.container().EnvFrom) > 0 ||
		slices.ContainsFunc(d.container().Env, func(v corev1.EnvVar) bool { return v.Name == variable && v.ValueFrom != nil })
	switch {
	case isTrue(argoSetting(d, "executor-plugins")):
		e.ok(check, "enabled")
	case indirect:
		e.unknown(check, fmt.Errorf("%s takes variables from other objects; check that %s=true is among them", d, variable))
	default:
		e.problem(check, "not enabled in "+d.String(), fmt.Sprintf("kubectl -n %s set env deployment/%s %s=true", d.Namespace, d.Name, variable))
	}
}

// plugin is a sidecar that Argo adds to the agent pods of the namespace.
type plugin struct {
	client.ObjectKey
	container corev1.Container
	// hasAccount is set if the agent pod also mounts the token of an account of the plugin's name.
	hasAccount bool
}

func (p plugin) ours() bool {
	return p.Name == pluginName || slices.Contains(p.container.Args, "plugin") && strings.Contains(p.container.Image, "rayshare")
}

func (p plugin) port() int32 { return p.container.Ports[0].ContainerPort }

func (e *exam) plugins(ctx context.Context, namespaces []string) ([]plugin, error) {
	var plugins []plugin
	for _, namespace := range slices.Compact(namespaces) {
		var list corev1.ConfigMapList
		if err := e.List(ctx, &list, client.InNamespace(namespace), client.MatchingLabels{pluginTypeLabel: "ExecutorPlugin"}); err != nil {
			return nil, err
		}
		for i := range list.Items {
			data := list.Items[i].Data
			p := plugin{ObjectKey: client.ObjectKeyFromObject(&list.Items[i]), hasAccount: data["sidecar.automountServiceAccountToken"] == "true"}
			// Argo ignores one that it finds invalid.
			if yaml.UnmarshalStrict([]byte(data["sidecar.container"]), &p.container) == nil && (spec.Sidecar{Container: p.container}).Validate() == nil {
				plugins = append(plugins, p)
			}
		}
	}
	return plugins, nil
}

// checkPlugin looks at Argo's own namespace too, if the Deployment of its controller is known.
func (e *exam) checkPlugin(ctx context.Context, controller deployment) {
	const check = "Argo plugin"
	namespaces := []string{e.Namespace}
	if controller.Deployment != nil {
		namespaces = append(namespaces, controller.Namespace)
	}
	plugins, err := e.plugins(ctx, namespaces)
	if err != nil {
		e.unknown(check, err)
		return
	}
	own := slices.IndexFunc(plugins, func(p plugin) bool { return p.Namespace == e.Namespace && p.Name == pluginName })
	before := len(e.results)
	if own < 0 {
		e.problem(check, fmt.Sprintf("namespace %s has no valid ConfigMap %s with the label %s=ExecutorPlugin", e.Namespace, pluginName, pluginTypeLabel),
			reinstall+"; Argo wants both requests and limits in argo.plugin.resources")
	}
	for i, p := range plugins {
		remove := fmt.Sprintf("kubectl -n %s delete configmap %s", p.Namespace, p.Name)
		switch {
		case p.ours() && controller.Deployment != nil && p.Namespace == controller.Namespace && !argoNamespaced(controller):
			e.problem(check, fmt.Sprintf("ConfigMap %s is in Argo's own namespace, so Argo adds it to the agent pods of all namespaces", p.ObjectKey), remove)
		case own < 0 || i == own:
		case p.ours():
			e.problem(check, fmt.Sprintf("it is installed twice: as %s and as %s", plugins[own].ObjectKey, p.ObjectKey), remove)
		case p.port() == plugins[own].port():
			e.problem(check, fmt.Sprintf("the plugin %s has the same port, %d", p.ObjectKey, p.port()), "set the chart's argo.plugin.port to another")
		case p.hasAccount:
			// Without its token, the whole agent pod cannot start.
			e.checkAccount(ctx, "other plugin", p.Name, nil, true, "")
		}
	}
	if !slices.ContainsFunc(e.results[before:], func(result Result) bool { return result.Check == check }) {
		e.ok(check, "installed once, with a port of its own")
	}
}
