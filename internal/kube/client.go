// Package kube connects to the API server: an uncached client, and a reader that is fed by watches.
package kube

import (
	"fmt"
	"strings"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"
	kueuev1 "sigs.k8s.io/kueue/apis/kueue/v1beta2"
)

// Connection is a client together with the configuration that it was made from.
type Connection struct {
	client.Client
	Config *rest.Config
}

// Connect returns a connection that knows the core, Ray and Kueue types, and those that engines add.
// It makes no request: a step should not wait for discovery.
func Connect(config *rest.Config, engines ...func(*runtime.Scheme) error) (Connection, error) {
	scheme := runtime.NewScheme()
	builder := runtime.NewSchemeBuilder(append(engines, corev1.AddToScheme, policyv1.AddToScheme, rayv1.AddToScheme, kueuev1.AddToScheme)...)
	if err := builder.AddToScheme(scheme); err != nil {
		return Connection{}, fmt.Errorf("registering API types: %w", err)
	}
	config = rest.CopyConfig(config)
	// The API server's priority and fairness does the limiting, and our workers are bounded.
	config.QPS = -1
	// A token that its account lists, as the Argo plugin's, draws a warning with every request.
	config.WarningHandlerWithContext = log.NewKubeAPIWarningLogger(log.KubeAPIWarningLoggerOptions{Deduplicate: true})
	c, err := client.New(config, client.Options{Scheme: scheme, Mapper: staticMapper(scheme)})
	if err != nil {
		return Connection{}, fmt.Errorf("connecting to Kubernetes: %w", err)
	}
	return Connection{Client: c, Config: config}, nil
}

var clusterScoped = map[string]bool{
	"Namespace": true, "Node": true, "SubjectAccessReview": true, "ClusterQueue": true, "Cohort": true, "WorkloadPriorityClass": true,
	"ResourceFlavor": true,
}

func staticMapper(scheme *runtime.Scheme) meta.RESTMapper {
	mapper := meta.NewDefaultRESTMapper(scheme.PrioritizedVersionsAllGroups())
	for kind := range scheme.AllKnownTypes() {
		switch {
		case kind.Version == runtime.APIVersionInternal:
		// The cache looks lists up too.
		case clusterScoped[strings.TrimSuffix(kind.Kind, "List")]:
			mapper.Add(kind, meta.RESTScopeRoot)
		default:
			mapper.Add(kind, meta.RESTScopeNamespace)
		}
	}
	return mapper
}
