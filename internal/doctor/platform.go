package doctor

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/controller"
)

// staleLease allows for this machine's clock being somewhat off.
const staleLease = 2 * time.Minute

var (
	kubeRay = operator{name: "KubeRay", suffix: "kuberay-operator", oldest: "1.7", tested: "1.8", serves: func(d deployment, namespace string) bool {
		watched := d.flag("watch-namespace")
		return watched == "" || slices.Contains(strings.Split(watched, ","), namespace)
	}}
	kueue = operator{name: "Kueue", suffix: "kueue-controller-manager", tested: "0.17"}
)

func (e *exam) checkKubeRay() {
	if !e.served["ray.io/v1/rayclusters"] || !e.served["ray.io/v1/rayjobs"] {
		e.problem(kubeRay.name, "the resources RayCluster and RayJob are not installed", "install KubeRay "+kubeRay.oldest+" or later")
		return
	}
	if d, found := e.checkOperator(kubeRay); found && d.flag("config") != "" {
		e.unknown(kubeRay.name, fmt.Errorf("%s reads a configuration file; check that its watchNamespace is empty or has %s", d, e.Namespace))
	}
}

func (e *exam) checkKueue() {
	switch {
	case !e.served["kueue.x-k8s.io"]:
		e.ok(kueue.name, "not installed, so steps cannot name a queue")
	case !e.served["kueue.x-k8s.io/v1beta2/workloads"]:
		e.problem(kueue.name, "it lacks the API version v1beta2", "upgrade Kueue (tested: "+kueue.tested+")")
	default:
		e.checkOperator(kueue)
	}
}

func (e *exam) checkController(ctx context.Context) {
	const check = "controller"
	if e.deploymentsErr != nil {
		e.unknown(check, e.deploymentsErr)
		e.inferEngines(ctx)
		return
	}
	var serving []deployment
	for i := range e.deployments {
		if d := (deployment{&e.deployments[i]}); d.Name == controller.Name && slices.Contains(strings.Split(d.flag("namespaces"), ","), e.Namespace) {
			serving = append(serving, d)
		}
	}
	if len(serving) == 0 {
		e.problem(check, "no Deployment "+controller.Name+" serves this namespace, so nothing deletes its clusters", reinstall)
		return
	}
	d := serving[0]
	if engines := d.flag("engines"); engines != "" {
		e.engines = strings.Split(engines, ",")
	}
	var lease coordinationv1.Lease
	switch err := e.Get(ctx, client.ObjectKey{Namespace: d.Namespace, Name: controller.Name}, &lease); {
	case len(serving) > 1:
		e.problem(check, fmt.Sprintf("both %s and %s serve this namespace", d, serving[1]), "take the namespace out of one release")
	case d.Status.AvailableReplicas == 0:
		e.notAvailable(check, d)
	case client.IgnoreNotFound(err) != nil:
		e.unknown(check, err)
	case lease.Spec.RenewTime == nil || time.Since(lease.Spec.RenewTime.Time) > staleLease:
		e.problem(check, d.String()+" runs, but no replica leads, so nothing is cleaned up",
			fmt.Sprintf("see why with: kubectl -n %s logs deployment/%s", d.Namespace, d.Name))
	default:
		e.ok(check, d.String()+" runs "+d.container().Image+", and leads")
	}
	e.checkPermissions(ctx, "controller's permissions", accountOf(d), e.controllerNeeds(), reinstall)
}

// inferEngines is for a namespace's administrator, who cannot see the controller.
func (e *exam) inferEngines(ctx context.Context) {
	e.engines = []string{}
	for engine, role := range map[string]string{"argo": argoRole, "tekton": tektonRole} {
		if !apierrors.IsNotFound(e.Get(ctx, client.ObjectKey{Namespace: e.Namespace, Name: role}, stub("rbac.authorization.k8s.io/v1", "Role"))) {
			e.engines = append(e.engines, engine)
		}
	}
}

func (e *exam) checkRayToken(ctx context.Context) {
	if e.present(ctx, "Ray's token", "Secret", executor.TokenSecret, stub("v1", "Secret"), reinstall) {
		e.ok("Ray's token", "Secret "+executor.TokenSecret+" exists")
	}
}

func (e *exam) checkConfig(ctx context.Context) {
	const check = "configuration"
	var configMap corev1.ConfigMap
	err := e.Get(ctx, client.ObjectKey{Namespace: e.Namespace, Name: "rayshare"}, &configMap)
	if err == nil {
		if e.config, err = executor.ParseConfigMap(configMap.Data); err == nil {
			err = e.config.Validate()
		}
	}
	switch _, invalid := errors.AsType[*executor.InvalidError](err); {
	case invalid:
		e.problem(check, err.Error(), "correct the chart's value config, or: kubectl -n "+e.Namespace+" edit configmap rayshare")
	case apierrors.IsNotFound(err):
		e.ok(check, "there is no ConfigMap rayshare, so each step must describe its cluster")
	case err != nil:
		e.unknown(check, err)
	default:
		e.ok(check, "ConfigMap rayshare is valid")
	}
}
