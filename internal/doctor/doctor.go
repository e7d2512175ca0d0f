// Package doctor looks for what makes an installation fail silently, and knows the fix for each.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	appsv1 "k8s.io/api/apps/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/lib/kube"
)

const (
	requestTimeout = 30 * time.Second
	reinstall      = "upgrade the release with this namespace in the chart's namespaces, or apply the plain YAML again"
)

// Status is the outcome of a check.
type Status string

// The outcomes of a check.
const (
	OK      Status = "ok"
	Problem Status = "problem"
	// Unknown means that the check could not be made, usually for lack of a permission.
	Unknown Status = "unknown"
)

// Result is one item of `rayshare doctor -o json`.
type Result struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	Fix    string `json:"fix,omitempty"`
}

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
	Options
	client.Client
	served  map[string]bool
	results []Result

	deployments    []appsv1.Deployment
	deploymentsErr error
	// engines are those that the controller serves; nil stands for all.
	engines []string
	config  executor.Config
	// runAs has an account for each engine that can run steps.
	runAs           map[string]string
	accountsUnknown bool
}

// Examine runs the checks. It returns an error only if it cannot begin.
func Examine(ctx context.Context, config *rest.Config, options Options) ([]Result, error) {
	config = rest.CopyConfig(config)
	config.Timeout = requestTimeout
	connection, err := kube.Connect(config, wfv1.AddToScheme, pipelinev1.AddToScheme, addStepAction,
		appsv1.AddToScheme, authorizationv1.AddToScheme, coordinationv1.AddToScheme, rbacv1.AddToScheme)
	if err != nil {
		return nil, err
	}
	e := &exam{Options: options, Client: connection.Client, runAs: map[string]string{}}
	if err := e.discover(connection.Config); err != nil {
		return nil, fmt.Errorf("asking the API server: %w", err)
	}
	if err := e.Get(ctx, client.ObjectKey{Name: e.Namespace}, &corev1.Namespace{}); apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("there is no namespace %s; name yours with -n", e.Namespace)
	}
	var deployments appsv1.DeploymentList
	e.deploymentsErr = e.List(ctx, &deployments)
	e.deployments = deployments.Items

	e.checkKubeRay()
	e.checkKueue()
	e.checkController(ctx)
	e.checkCache(ctx)
	e.checkRayToken(ctx)
	e.checkConfig(ctx)
	e.checkArgo(ctx)
	e.checkTekton(ctx)
	if len(e.runAs) == 0 && !e.accountsUnknown {
		e.problem("engines", "neither Argo nor Tekton can run steps in this namespace",
			"install one, enable it in the chart, and list your accounts under argo.serviceAccounts or tekton.serviceAccounts")
	}
	if e.Smoke {
		e.smoke(ctx)
	}
	return e.results, nil
}

// discover notes the groups and the group versions that the API server has.
func (e *exam) discover(config *rest.Config) error {
	server, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	groups, resources, err := server.ServerGroupsAndResources()
	// An aggregated API that is down is none of ours.
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return err
	}
	e.served = map[string]bool{}
	for _, group := range groups {
		e.served[group.Name] = true
	}
	for _, list := range resources {
		for _, resource := range list.APIResources {
			e.served[list.GroupVersion+"/"+resource.Name] = true
		}
	}
	return nil
}

func (e *exam) ok(check, detail string) { e.results = append(e.results, Result{check, OK, detail, ""}) }

func (e *exam) problem(check, detail, fix string) {
	e.results = append(e.results, Result{check, Problem, detail, fix})
}

func (e *exam) unknown(check string, err error) {
	e.results = append(e.results, Result{check, Unknown, err.Error(), ""})
}

// present reads an object of the namespace, and reports it if that fails.
func (e *exam) present(ctx context.Context, check, kind, name string, object client.Object, fix string) bool {
	err := e.Get(ctx, client.ObjectKey{Namespace: e.Namespace, Name: name}, object)
	if apierrors.IsNotFound(err) {
		e.problem(check, fmt.Sprintf("there is no %s %s in namespace %s", kind, name, e.Namespace), fix)
	} else if err != nil {
		e.unknown(check, err)
	}
	return err == nil
}

// stub returns an object that reads no more than the metadata of a kind.
func stub(apiVersion, kind string) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}}
}

// inUse reports whether an engine is installed and rayshare is meant to serve it.
func (e *exam) inUse(check, engine, resource string) bool {
	switch {
	case !e.served[resource]:
		e.ok(check, "not installed")
	case e.engines != nil && !slices.Contains(e.engines, engine):
		e.ok(check, "switched off in rayshare's chart")
	default:
		return true
	}
	return false
}
