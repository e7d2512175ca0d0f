//go:build e2e

// Package e2e tests rayshare as it is installed by its chart, against real engines, KubeRay and Ray.
package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/go-logr/logr"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"
	"sigs.k8s.io/controller-runtime/pkg/client"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/rayshare/rayshare/executor/foreground"
	"github.com/rayshare/rayshare/internal/kube"
	"github.com/rayshare/rayshare/sharing"
)

const (
	demoNamespace = "demo"
	// commonPool is the pool of the tests that need no cluster of their own. Its cluster is the
	// one thing that a test may leave behind.
	commonPool = "e2e"
)

var (
	kubeContext = os.Getenv("RAYSHARE_E2E_CONTEXT")
	api         kube.Connection
	route       func(*rayv1.RayCluster, string) (string, *http.Client)
)

func TestMain(m *testing.M) {
	ctrllog.SetLogger(logr.Discard())
	if err := connect(); err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
		os.Exit(1)
	}
	code := m.Run()
	err := api.DeleteAllOf(context.Background(), &rayv1.RayCluster{}, client.InNamespace(demoNamespace),
		client.MatchingLabels{sharing.PoolLabel: commonPool}, client.PropagationPolicy(metav1.DeletePropagationForeground))
	if err != nil {
		fmt.Fprintln(os.Stderr, "e2e: deleting the common cluster:", err)
		code = 1
	}
	os.Exit(code)
}

func connect() error {
	// These tests delete things, so they never fall back on whichever context is current.
	if os.Getenv("RAYSHARE_LAB") == "" && kubeContext == "" {
		return errors.New("run `make e2e` for the lab, or name a cluster with `make e2e E2E_CONTEXT=...`")
	}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		clientcmd.NewDefaultClientConfigLoadingRules(), &clientcmd.ConfigOverrides{CurrentContext: kubeContext}).ClientConfig()
	if err != nil {
		return err
	}
	if api, err = kube.Connect(config, wfv1.AddToScheme, pipelinev1.AddToScheme); err != nil {
		return err
	}
	route, err = foreground.ThroughAPIServer(api.Config)
	return err
}
