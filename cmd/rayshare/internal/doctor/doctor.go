// Package doctor looks for what makes an installation fail silently, and knows the fix for each.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/controller"
	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/engine/check"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/internal/kube"
)

const requestTimeout = 30 * time.Second

// Options say what to examine.
type Options struct {
	Namespace string
	// Account, if set, is checked in place of those that the chart lists.
	Account string
	// Smoke runs a job from each engine if there is no problem.
	Smoke        bool
	SmokeImage   string
	SmokeLabels  map[string]string
	SmokeTimeout time.Duration
	// Say is told what a smoke run waits for.
	Say func(string)
}

// exam is one run of all checks.
type exam struct {
	*check.Exam
	options Options
	// known are the engines that have checks, and enabled those of them that the controller serves.
	known, enabled []registry.Integration
	config         config.Config
	// labelled is set if the namespace has the label to join.
	labelled bool
	// runAs has an account for each engine that can run steps, by its title.
	runAs map[string]string
}

// Examine runs the checks. It returns an error only if it cannot begin.
func Examine(ctx context.Context, config *rest.Config, options Options) ([]check.Result, error) {
	config = rest.CopyConfig(config)
	config.Timeout = requestTimeout
	connection, err := kube.Connect(config, registry.AddToScheme, appsv1.AddToScheme, authorizationv1.AddToScheme,
		coordinationv1.AddToScheme, rbacv1.AddToScheme)
	if err != nil {
		return nil, err
	}
	e := &exam{Exam: &check.Exam{Client: connection.Client, Namespace: options.Namespace, Account: options.Account}, options: options,
		runAs: map[string]string{}}
	for _, engine := range registry.All() {
		if engine.Doctor != nil {
			e.known, e.enabled, e.Roles = append(e.known, engine), append(e.enabled, engine), append(e.Roles, engine.Doctor.Role)
		}
	}
	if err := e.Discover(connection.Config); err != nil {
		return nil, fmt.Errorf("asking the API server: %w", err)
	}
	var namespace corev1.Namespace
	if err := e.Get(ctx, client.ObjectKey{Name: e.Namespace}, &namespace); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no namespace %s; name yours with -n", e.Namespace)
	}
	e.labelled = controller.Enabled(&namespace)
	var deployments appsv1.DeploymentList
	e.DeploymentsErr = e.List(ctx, &deployments)
	e.Deployments = deployments.Items

	e.checkKubeRay()
	e.checkKueue()
	e.checkController(ctx)
	e.checkCache(ctx)
	e.checkRayToken(ctx)
	e.checkConfig(ctx)
	e.checkEngines(ctx)
	if options.Smoke {
		e.smoke(ctx)
	}
	return e.Results, nil
}

func (e *exam) checkEngines(ctx context.Context) {
	var titles, values []string
	for _, engine := range e.known {
		titles, values = append(titles, engine.Title), append(values, engine.Engine.Name()+".serviceAccounts")
		if !e.Served[engine.Doctor.Resource] {
			e.OK(engine.Title, "not installed")
		} else if !slices.ContainsFunc(e.enabled, func(other registry.Integration) bool { return other.Title == engine.Title }) {
			e.OK(engine.Title, "switched off in rayshare's chart")
		} else if accounts := engine.Doctor.Check(ctx, e.Exam); len(accounts) > 0 {
			e.runAs[engine.Title] = accounts[0]
		}
	}
	if len(e.runAs) == 0 && !e.AccountsUnknown {
		e.Problem("engines", "neither "+strings.Join(titles, " nor ")+" can run steps in this namespace",
			"install one, enable it in the chart, and list your accounts under "+strings.Join(values, " or "))
	}
}

// kindOf returns the kind of one of an engine's objects, or for nil none.
func (e *exam) kindOf(object client.Object) (kind schema.GroupVersionKind) {
	if object != nil {
		// The client knows the engines' kinds.
		kind, _ = e.GroupVersionKindFor(object)
	}
	return kind
}
