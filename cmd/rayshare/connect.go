package main

import (
	"errors"
	"fmt"
	"os"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/spf13/pflag"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rayshare/rayshare/argo"
	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/internal/lib/kube"
	"github.com/rayshare/rayshare/tekton"
)

var engines = []executor.Engine{argo.Engine{}, tekton.Engine{}}

// kubeFlags are kubectl's flags for choosing a Kubernetes cluster and a namespace.
type kubeFlags struct {
	kubeconfig, context, namespace string
}

func (f *kubeFlags) addTo(flags *pflag.FlagSet) {
	flags.StringVar(&f.kubeconfig, "kubeconfig", "", "path to the kubeconfig file")
	flags.StringVar(&f.context, "context", "", "name of the kubeconfig context")
	flags.StringVarP(&f.namespace, "namespace", "n", "", "namespace (default: the context's, or the pod's)")
}

// target is a Kubernetes cluster and a namespace in it.
type target struct {
	kube.Connection
	namespace string
	options   executor.Options
}

func (f *kubeFlags) connect() (target, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = f.kubeconfig
	overrides := &clientcmd.ConfigOverrides{CurrentContext: f.context}
	overrides.Context.Namespace = f.namespace
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, overrides)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return target{}, errors.New("no Kubernetes cluster is configured: set KUBECONFIG, or pass --kubeconfig")
	} else if err != nil {
		return target{}, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	config.UserAgent = "rayshare/" + version()
	var t target
	if t.namespace, _, err = loader.Namespace(); err != nil {
		return target{}, fmt.Errorf("finding the namespace: %w", err)
	}
	if t.Connection, err = kube.Connect(config, wfv1.AddToScheme, pipelinev1.AddToScheme); err != nil {
		return target{}, err
	}
	t.options.Client = t.Client
	if !inCluster(config) {
		t.options.Route, err = executor.ThroughAPIServer(t.Config)
	}
	return t, err
}

// inCluster reports whether config is that of the pod we run in, from where Services can be reached.
func inCluster(config *rest.Config) bool {
	if os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return false
	}
	own, err := rest.InClusterConfig()
	return err == nil && own.Host == config.Host
}
