package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/foreground"
	"github.com/rayshare/rayshare/internal/kube"
)

// kubeFlags are kubectl's flags for choosing a Kubernetes cluster, a user and a namespace.
type kubeFlags struct {
	*genericclioptions.ConfigFlags
	set *pflag.FlagSet
}

func (f *kubeFlags) addTo(flags *pflag.FlagSet) {
	f.ConfigFlags, f.set = genericclioptions.NewConfigFlags(false), pflag.NewFlagSet("", pflag.ContinueOnError)
	// rayshare keeps no cache of discovery.
	f.CacheDir = nil
	f.AddFlags(f.set)
	flags.AddFlagSet(f.set)
}

// given returns the flags that were set, as arguments for another process.
func (f *kubeFlags) given() (args []string) {
	f.set.VisitAll(func(flag *pflag.Flag) {
		values := []string{flag.Value.String()}
		if list, isList := flag.Value.(pflag.SliceValue); isList {
			values = list.GetSlice()
		}
		for i := 0; flag.Changed && i < len(values); i++ {
			args = append(args, "--"+flag.Name+"="+values[i])
		}
	})
	return args
}

func (f *kubeFlags) connect() (host registry.Host, err error) {
	loader := f.ToRawKubeConfigLoader()
	config, err := loader.ClientConfig()
	if err != nil {
		return host, fmt.Errorf("reading the kubeconfig: %w", err)
	}
	// Without any configuration, kubectl's flags fall back on a port of this machine.
	if raw, _ := loader.RawConfig(); config.Host == clientcmd.ClusterDefaults.Server && len(raw.Clusters) == 0 && *f.APIServer == "" {
		return host, errors.New("no Kubernetes cluster is configured: set KUBECONFIG, or pass --kubeconfig")
	}
	config.UserAgent = "rayshare/" + version()
	if host.Namespace, _, err = loader.Namespace(); err != nil {
		return host, fmt.Errorf("finding the namespace: %w", err)
	}
	if host.Connection, err = kube.Connect(config, registry.AddToScheme); err != nil {
		return host, err
	}
	if host.Options.Client, host.InCluster = host.Client, inCluster(config); !host.InCluster {
		host.Options.Route, err = foreground.ThroughAPIServer(host.Config)
	}
	return host, err
}

// inCluster reports whether config is that of the pod we run in, from where Services can be reached.
func inCluster(config *rest.Config) bool {
	if os.Getenv("KUBERNETES_SERVICE_HOST") == "" {
		return false
	}
	own, err := rest.InClusterConfig()
	return err == nil && own.Host == config.Host
}
