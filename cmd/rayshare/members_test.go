package main

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/controller"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/internal/testenv"
)

func (m *team) label(value string) {
	patch := fmt.Appendf(nil, `{"metadata": {"labels": {%q: %q}}}`, controller.EnabledLabel, value)
	require.NoError(m, testenv.API.Patch(m.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: m.namespace}},
		client.RawPatch(types.MergePatchType, patch)))
}

func TestNamespaceJoinsByItsLabelAndIsSeenOffBeforeItLeaves(t *testing.T) {
	startController(t, testenv.Namespace(t), "--sweep-period=1s")
	m := newTeam(t)
	for range 2 {
		m.label("true")
		m.awaitMetrics(`rayshare_sweeps_total{.*"ok"} [1-9]`)
		step := m.begin(nil, "a", "entrypoint: x, sharing: {idleTimeout: 0s}").run()

		m.label("false")
		m.awaitMetrics(`rayshare_clusters{.*"busy"} 1`, `rayshare_sweeps_total{.*"ok"} ([5-9]|\d\d)`)
		step.exit(0)
		require.EventuallyWithT(t, func(c *assert.CollectT) {
			assert.NotNil(c, testenv.Clusters(t, m.namespace)[0].DeletionTimestamp)
		}, testenv.Patience, testenv.Tick)
		testenv.FinishDeletion(t, &testenv.Clusters(t, m.namespace)[0])
		m.awaitMetrics(`^$`)
	}
}

func TestNamespaceThatLeavesLosesItsStandbys(t *testing.T) {
	startController(t, testenv.Namespace(t), "--sweep-period=1s")
	m := newTeam(t)
	require.NoError(t, testenv.API.Create(t.Context(), &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: m.namespace, Name: "rayshare"},
		Data:       map[string]string{"config.yaml": "{standby: [{}], defaults: {cluster: {image: ray}}}"},
	}))
	m.label("true")
	m.awaitMetrics(`rayshare_clusters{.*"starting"} 1`)
	m.label("false")
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.NotNil(c, testenv.Clusters(t, m.namespace)[0].DeletionTimestamp)
	}, testenv.Patience, testenv.Tick)
	testenv.FinishDeletion(t, &testenv.Clusters(t, m.namespace)[0])
	m.awaitMetrics(`^$`)
}

func TestForbiddenNamespaceHoldsUpNoOther(t *testing.T) {
	require.NoError(t, testenv.Install(t.Context(), testenv.Argo))
	allowed, forbidden := newTeam(t), newTeam(t)
	admit := func(m *team) {
		require.NoError(t, testenv.Anything(t).Create(t.Context(), &rbacv1.RoleBinding{
			ObjectMeta: metav1.ObjectMeta{Namespace: m.namespace, Name: "all"},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"}, Subjects: []rbacv1.Subject{{Kind: "User", Name: "controller"}},
		}))
	}
	deleteRun := func(m *team) func() bool {
		run := m.store("{apiVersion: argoproj.io/v1alpha1, kind: Workflow, spec: {}, metadata: {name: a, finalizers: [" +
			engine.Finalizer + "]}}")
		require.NoError(t, testenv.API.Delete(t.Context(), run))
		return func() bool {
			return apierrors.IsNotFound(testenv.API.Get(t.Context(), client.ObjectKeyFromObject(run), run.DeepCopy()))
		}
	}
	admit(allowed)
	config := rest.CopyConfig(testenv.API.Config)
	config.Impersonate.UserName = "controller"
	startController(t, allowed.namespace, "--namespaces", forbidden.namespace, "--kubeconfig", testenv.Kubeconfig(t, config))
	forbidden.awaitMetrics(`rayshare_cache_stopped{.*} 1`)
	heldIsGone := deleteRun(forbidden)
	require.Eventually(t, deleteRun(allowed), testenv.Patience, testenv.Tick)
	allowed.awaitMetrics(`rayshare_cache_stopped{.*} 0`)
	require.False(t, heldIsGone())

	admit(forbidden)
	require.Eventually(t, heldIsGone, testenv.Patience, testenv.Tick)
}
