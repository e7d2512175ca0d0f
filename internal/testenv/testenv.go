// Package testenv gives tests a real API server with the CRDs of the systems around rayshare. No
// controller runs there: a test plays KubeRay's or an engine's part itself.
package testenv

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/go-logr/logr"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/require"
	pipelinev1 "github.com/tektoncd/pipeline/pkg/apis/pipeline/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/envtest"
	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/rayshare/rayshare/internal/kube"
)

// Patience and Tick are for waiting on a condition. Patience only bounds a test that has gone wrong.
const (
	Patience = time.Minute
	Tick     = 20 * time.Millisecond
)

// CRDs are manifests in a Go module.
type CRDs struct {
	module string
	files  []string
}

// The CRDs that tests can ask for.
var (
	Ray = CRDs{"github.com/ray-project/kuberay/ray-operator",
		[]string{"config/crd/bases/ray.io_rayclusters.yaml", "config/crd/bases/ray.io_rayjobs.yaml"}}
	Argo = CRDs{"github.com/argoproj/argo-workflows/v3", []string{
		"manifests/base/crds/minimal/argoproj.io_workflows.yaml", "manifests/base/crds/minimal/argoproj.io_workflowtasksets.yaml",
	}}
	Kueue = CRDs{"sigs.k8s.io/kueue", []string{
		"config/components/crd/bases/kueue.x-k8s.io_workloads.yaml", "config/components/crd/bases/kueue.x-k8s.io_localqueues.yaml",
		"config/components/crd/bases/kueue.x-k8s.io_clusterqueues.yaml", "config/components/crd/bases/kueue.x-k8s.io_resourceflavors.yaml",
		"config/components/crd/bases/kueue.x-k8s.io_workloadpriorityclasses.yaml", "config/components/crd/bases/kueue.x-k8s.io_cohorts.yaml",
	}}
	Tekton      = CRDs{"github.com/tektoncd/pipeline", []string{"config/300-crds/300-pipelinerun.yaml", "config/300-crds/300-taskrun.yaml"}}
	TektonTasks = CRDs{Tekton.module, []string{"config/300-crds/300-task.yaml", "config/300-crds/300-stepaction.yaml"}}
)

// API is the administrator's connection. Main sets it.
var API kube.Connection

// Main runs a package's tests with an API server, and exits.
func Main(m *testing.M, crds ...CRDs) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	ctrllog.SetLogger(logr.Discard())
	code, err := run(m, crds)
	if err != nil {
		fmt.Fprintln(os.Stderr, "the test API server:", err)
		code = 1
	}
	os.Exit(code)
}

func run(m *testing.M, crds []CRDs) (code int, err error) {
	// No fuzz target needs the server, and each fuzzing worker would start its own.
	if flag.Parse(); flag.Lookup("test.run").Value.String() == "^$" && flag.Lookup("test.bench").Value.String() == "" {
		return m.Run(), nil
	}
	if os.Getenv("KUBEBUILDER_ASSETS") == "" {
		return 0, errors.New("run `make test`, or first: export KUBEBUILDER_ASSETS=$(test/lab/tools test)")
	}
	environment := &envtest.Environment{UseExistingCluster: new(false), ControlPlaneStartTimeout: 3 * Patience,
		ControlPlaneStopTimeout: Patience}
	config, err := environment.Start()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, environment.Stop()) }()
	if API, err = kube.Connect(config, wfv1.AddToScheme, pipelinev1.AddToScheme); err != nil {
		return 0, err
	}
	if err := Install(context.Background(), crds...); err != nil {
		return 0, err
	}
	return m.Run(), nil
}

// Install adds CRDs to the running API server.
func Install(ctx context.Context, crds ...CRDs) error {
	options := envtest.CRDInstallOptions{ErrorIfPathMissing: true, MaxTime: Patience}
	for _, set := range crds {
		folder, err := exec.CommandContext(ctx, "go", "list", "-m", "-f", "{{.Dir}}", set.module).Output()
		if err != nil {
			return fmt.Errorf("finding %s: %w", set.module, err)
		}
		for _, file := range set.files {
			options.Paths = append(options.Paths, filepath.Join(strings.TrimSpace(string(folder)), file))
		}
	}
	_, err := envtest.InstallCRDs(API.Config, options)
	return err
}

// Kubeconfig returns the path of a file that stands for config.
func Kubeconfig(tb testing.TB, config *rest.Config) string {
	path := filepath.Join(tb.TempDir(), "kubeconfig")
	require.NoError(tb, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			"test": {Server: config.Host, CertificateAuthorityData: config.CAData, InsecureSkipTLSVerify: config.Insecure},
		},
		AuthInfos: map[string]*clientcmdapi.AuthInfo{"test": {ClientCertificateData: config.CertData, ClientKeyData: config.KeyData,
			Token: config.BearerToken, Impersonate: config.Impersonate.UserName}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, path))
	return path
}

// Namespace returns a new namespace, with the empty token Secret that the chart would create.
func Namespace(tb testing.TB) string {
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{GenerateName: "test-"}}
	require.NoError(tb, API.Create(tb.Context(), namespace))
	require.NoError(tb, API.Create(tb.Context(),
		&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: "rayshare-ray-token"}}))
	require.NoError(tb, API.Create(tb.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace.Name, Name: "rayshare-image"}, Data: map[string]string{"image": "rayshare:test"},
	}))
	return namespace.Name
}

// Clusters returns the RayClusters in a namespace.
func Clusters(tb testing.TB, namespace string) []rayv1.RayCluster {
	var list rayv1.RayClusterList
	require.NoError(tb, API.List(tb.Context(), &list, client.InNamespace(namespace)))
	return list.Items
}

// SetConditions reports a cluster's state as KubeRay would, and updates cluster.
func SetConditions(tb testing.TB, cluster *rayv1.RayCluster, conditions ...metav1.Condition) {
	for i := range conditions {
		conditions[i].Reason, conditions[i].LastTransitionTime = "Test", metav1.Now()
	}
	require.NoError(tb, retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		if err := API.Get(tb.Context(), client.ObjectKeyFromObject(cluster), cluster); err != nil {
			return err
		}
		if cluster.Status.Conditions = conditions; meta.IsStatusConditionTrue(conditions, string(rayv1.HeadPodReady)) {
			cluster.Status.Head.PodIP = "127.0.0.1"
		}
		return API.Status().Update(tb.Context(), cluster)
	}))
}

// MakeReady reports that all of a cluster's pods are ready.
func MakeReady(tb testing.TB, cluster *rayv1.RayCluster) {
	SetConditions(tb, cluster,
		metav1.Condition{Type: string(rayv1.RayClusterProvisioned), Status: metav1.ConditionTrue},
		metav1.Condition{Type: string(rayv1.HeadPodReady), Status: metav1.ConditionTrue})
}

// FinishDeletion does the garbage collector's part of a foreground delete.
func FinishDeletion(tb testing.TB, object client.Object) {
	require.NoError(tb, API.Patch(tb.Context(), object, client.RawPatch(types.MergePatchType, []byte(`{"metadata": {"finalizers": null}}`))))
}
