// Package check has the parts that the checks of "rayshare doctor" are made of, also those of an engine.
package check

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Reinstall is the fix for an object that the chart should have created.
const Reinstall = "upgrade the release with this namespace in the chart's namespaces, upgrade the namespace's own release, " +
	"or apply the plain YAML again"

// Engine has the checks of one workflow engine.
type Engine struct {
	// Resource is served if the engine is installed, such as example.com/v1/runs.
	Resource string
	// Role is the chart's Role, and its binding, for the accounts that the engine's runs use.
	Role string
	// ControllerNeeds are what rayshare's controller must be allowed for the engine's sake.
	ControllerNeeds []Need
	// Check checks an installed engine, and returns the accounts that can run its steps.
	Check func(context.Context, *Exam) (accounts []string)
	// SmokeRun, if set, returns a run of one step, and a function that tells how the run stands once it has been read again.
	SmokeRun func(meta metav1.ObjectMeta, Account string, step []byte, timeout time.Duration) (client.Object, func() Progress)
	// IfIgnored is the fix for a smoke run that the engine has not picked up.
	IfIgnored string
}

// Progress is how a smoke run stands.
type Progress struct {
	Taken, Ended, Succeeded bool
	Message                 string
}

// Exam is one run of all checks.
type Exam struct {
	client.Client
	Namespace string
	// Account, if set, is checked in place of those that the chart lists. Roles has the Role of each engine.
	Account string
	Roles   []string
	// Served has the API server's groups, and its resources as group/version/resource.
	Served         map[string]bool
	Deployments    []appsv1.Deployment
	DeploymentsErr error
	// AccountsUnknown is set once an engine's accounts could not be read.
	AccountsUnknown bool
	Results         []Result
}

// Status is the outcome of a check.
type Status string

// The outcomes of a check.
const (
	OK      Status = "ok"
	Problem Status = "problem"
	// Advice is about something that works, but could be better.
	Advice Status = "advice"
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

// OK notes a check that has passed.
func (e *Exam) OK(title, detail string) { e.Results = append(e.Results, Result{title, OK, detail, ""}) }

// Problem notes a check that has failed, with its fix.
func (e *Exam) Problem(title, detail, fix string) {
	e.Results = append(e.Results, Result{title, Problem, detail, fix})
}

// Advise notes a check that has passed with a reservation.
func (e *Exam) Advise(title, detail, fix string) {
	e.Results = append(e.Results, Result{title, Advice, detail, fix})
}

// Unknown notes a check that could not be made.
func (e *Exam) Unknown(title string, err error) {
	e.Results = append(e.Results, Result{title, Unknown, err.Error(), ""})
}

// Present reads an object of the namespace, and reports it if that fails.
func (e *Exam) Present(ctx context.Context, title, kind, name string, object client.Object, fix string) bool {
	err := e.Get(ctx, client.ObjectKey{Namespace: e.Namespace, Name: name}, object)
	if apierrors.IsNotFound(err) {
		e.Problem(title, fmt.Sprintf("there is no %s %s in namespace %s", kind, name, e.Namespace), fix)
	} else if err != nil {
		e.Unknown(title, err)
	}
	return err == nil
}

// Stub returns an object that reads no more than the metadata of a kind.
func Stub(apiVersion, kind string) *metav1.PartialObjectMetadata {
	return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: apiVersion, Kind: kind}}
}

// Discover notes the groups and the group versions that the API server has.
func (e *Exam) Discover(config *rest.Config) error {
	server, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	groups, resources, err := server.ServerGroupsAndResources()
	// An aggregated API that is down is none of ours.
	if err != nil && !discovery.IsGroupDiscoveryFailedError(err) {
		return err
	}
	e.Served = map[string]bool{}
	for _, group := range groups {
		e.Served[group.Name] = true
	}
	for _, list := range resources {
		for _, resource := range list.APIResources {
			e.Served[list.GroupVersion+"/"+resource.Name] = true
		}
	}
	return nil
}
