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

	"github.com/rayshare/rayshare/cmd/rayshare/internal/controller"
	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/engine/check"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/spec"
)

// staleLease allows for this machine's clock being somewhat off.
const staleLease = 2 * time.Minute

var (
	kubeRay = check.Operator{Name: "KubeRay", Suffix: "kuberay-operator", Oldest: "1.4", Tested: [2]string{"1.4", "1.8"},
		Serves: func(d check.Deployment, namespace string) bool {
			watched := d.Flag("watch-namespace")
			return watched == "" || slices.Contains(strings.Split(watched, ","), namespace)
		}}
	kueue = check.Operator{Name: "Kueue", Suffix: "kueue-controller-manager", Oldest: "0.15", Tested: [2]string{"0.15", "0.17"}}
)

func (e *exam) checkKubeRay() {
	if !e.Served["ray.io/v1/rayclusters"] || !e.Served["ray.io/v1/rayjobs"] {
		e.Problem(kubeRay.Name, "the resources RayCluster and RayJob are not installed", "install KubeRay "+kubeRay.Oldest+" or later")
		return
	}
	d, found := e.CheckOperator(kubeRay)
	if found && d.Before("1.6") && !d.Before(kubeRay.Oldest) {
		e.Advise("KubeRay's tokens", "clusters have Ray's token, but KubeRay cannot use it, "+
			"so it shows a step's RayJob as Failed whatever the verdict", "upgrade KubeRay to 1.6 or later")
	}
	if found && d.Flag("config") != "" {
		e.Unknown(kubeRay.Name, fmt.Errorf("%s reads a configuration file; check that its watchNamespace is empty or has %s", d, e.Namespace))
	}
}

func (e *exam) checkKueue() {
	switch {
	case !e.Served["kueue.x-k8s.io"]:
		e.OK(kueue.Name, "not installed, so steps cannot name a queue")
	case !e.Served["kueue.x-k8s.io/v1beta2/workloads"]:
		e.Problem(kueue.Name, "it lacks the API version v1beta2", "upgrade Kueue to "+kueue.Oldest+" or later")
	default:
		e.CheckOperator(kueue)
	}
}

func (e *exam) checkController(ctx context.Context) {
	const title = "controller"
	if e.DeploymentsErr != nil {
		e.Unknown(title, e.DeploymentsErr)
		e.inferEngines(ctx)
		return
	}
	serving := e.controllers(ctx)
	if len(serving) == 0 {
		e.Problem(title, "no Deployment "+controller.Name+" serves this namespace, so nothing deletes its clusters",
			fmt.Sprintf("if the namespace has a release of its own: kubectl label namespace %s %s=true; else add it to the chart's namespaces",
				e.Namespace, controller.EnabledLabel))
		return
	}
	d := serving[0]
	if names := d.Flag("engines"); names != "" {
		e.enabled = slices.DeleteFunc(e.enabled, func(engine registry.Integration) bool {
			return !slices.Contains(strings.Split(names, ","), engine.Engine.Name())
		})
	}
	var lease coordinationv1.Lease
	switch err := e.Get(ctx, client.ObjectKey{Namespace: d.Namespace, Name: controller.Name}, &lease); {
	case len(serving) > 1:
		e.Problem(title, fmt.Sprintf("both %s and %s serve this namespace", d, serving[1]), "take the namespace out of one release")
	case d.Status.AvailableReplicas == 0:
		e.NotAvailable(title, d)
	case client.IgnoreNotFound(err) != nil:
		e.Unknown(title, err)
	case lease.Spec.RenewTime == nil || time.Since(lease.Spec.RenewTime.Time) > staleLease:
		e.Problem(title, d.String()+" runs, but no replica leads, so nothing is cleaned up",
			fmt.Sprintf("see why with: kubectl -n %s logs deployment/%s", d.Namespace, d.Name))
	default:
		e.OK(title, d.String()+" runs "+d.Container().Image+", and leads")
	}
	e.CheckPermissions(ctx, "controller's permissions", check.AccountOf(d), controllerNeeds(e.enabled), check.Reinstall)
}

// controllers returns the Deployments that serve the namespace.
func (e *exam) controllers(ctx context.Context) []check.Deployment {
	var serving, lackRole []check.Deployment
	for i := range e.Deployments {
		switch d := (check.Deployment{Deployment: &e.Deployments[i]}); {
		case d.Name != controller.Name:
		case slices.Contains(strings.Split(d.Flag("namespaces"), ","), e.Namespace):
			serving = append(serving, d)
		case e.labelled && d.Flag("labelled-namespaces") == "true":
			// All controllers see the label, and the namespace's role picks one.
			if allowed, _ := e.Allowed(ctx, check.AccountOf(d), check.Needs("list", "rayclusters.ray.io")[0]); allowed {
				serving = append(serving, d)
			} else {
				lackRole = append(lackRole, d)
			}
		}
	}
	if len(serving) == 0 && len(lackRole) > 0 {
		return lackRole[:1]
	}
	return serving
}

// inferEngines is for a namespace's administrator, who cannot see the controller.
func (e *exam) inferEngines(ctx context.Context) {
	e.enabled = slices.DeleteFunc(e.enabled, func(engine registry.Integration) bool {
		return apierrors.IsNotFound(e.Get(ctx, client.ObjectKey{Namespace: e.Namespace, Name: engine.Doctor.Role},
			check.Stub("rbac.authorization.k8s.io/v1", "Role")))
	})
}

func controllerNeeds(enabled []registry.Integration) []check.Need {
	all := slices.Concat(
		check.Needs("get list watch create patch delete", "rayclusters.ray.io"), check.Needs("list patch delete", "rayjobs.ray.io"),
		check.Needs("get list watch create update patch delete", "configmaps"), check.Needs("get list patch", "pods"), check.Needs("create",
			"persistentvolumeclaims"),
		check.Needs("get patch", "secrets"), check.Needs("create patch", "events.events.k8s.io"),
		check.Needs("list watch create delete", "poddisruptionbudgets.policy"),
		check.Everywhere(slices.Concat(check.Needs("list watch", "namespaces"),
			check.Needs("list", "cohorts.kueue.x-k8s.io"), check.Needs("list", "resourceflavors.kueue.x-k8s.io"),
			check.Needs("list", "clusterqueues.kueue.x-k8s.io"), check.Needs("list", "localqueues.kueue.x-k8s.io"), check.Needs("list",
				"workloads.kueue.x-k8s.io"))),
	)
	for _, engine := range enabled {
		all = append(all, engine.Doctor.ControllerNeeds...)
	}
	return all
}

func (e *exam) checkRayToken(ctx context.Context) {
	if e.Present(ctx, "Ray's token", "Secret", spec.TokenSecret, check.Stub("v1", "Secret"), check.Reinstall) {
		e.OK("Ray's token", "Secret "+spec.TokenSecret+" exists")
	}
}

func (e *exam) checkConfig(ctx context.Context) {
	const title = "configuration"
	var configMap corev1.ConfigMap
	err := e.Get(ctx, client.ObjectKey{Namespace: e.Namespace, Name: "rayshare"}, &configMap)
	if err == nil {
		if e.config, err = config.ParseConfigMap(configMap.Data); err == nil {
			err = e.config.Validate()
		}
	}
	switch _, invalid := errors.AsType[*spec.InvalidError](err); {
	case invalid:
		e.Problem(title, err.Error(), "correct the chart's value config, or: kubectl -n "+e.Namespace+" edit configmap rayshare")
	case apierrors.IsNotFound(err):
		e.OK(title, "there is no ConfigMap rayshare, so each step must describe its cluster")
	case err != nil:
		e.Unknown(title, err)
	default:
		e.OK(title, "ConfigMap rayshare is valid")
	}
}
