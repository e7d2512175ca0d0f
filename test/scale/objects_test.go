//go:build e2e

package scale

import (
	"encoding/json"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/argoproj/argo-workflows/v3/pkg/apis/workflow"
	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/utils/clock"

	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
	"github.com/rayshare/rayshare/sharing/pool"
)

func newWorkflow(b *testing.B, namespace string) *wfv1.Workflow {
	wf := &wfv1.Workflow{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, GenerateName: "train-"},
		Status:     wfv1.WorkflowStatus{Phase: wfv1.WorkflowRunning, StartedAt: metav1.Now()},
	}
	require.NoError(b, testenv.API.Create(b.Context(), wf))
	return wf
}

func runOf(wf *wfv1.Workflow) engine.Run {
	return engine.Run{APIVersion: workflow.APIVersion, Kind: workflow.WorkflowKind, Namespace: wf.Namespace, Name: wf.Name, UID: wf.UID}
}

func holderIn(wf *wfv1.Workflow, node string) sharing.Holder {
	return sharing.Holder{
		Engine: "argo", Kind: workflow.WorkflowKind, Name: wf.Name, UID: wf.UID,
		Attempt: wf.Status.StartedAt.UTC().Format(time.RFC3339), Step: node,
	}
}

// sample runs one real step as far as its job, and returns its cluster and its record.
func sample(b *testing.B) (*rayv1.RayCluster, *corev1.ConfigMap) {
	wf := newWorkflow(b, testenv.Namespace(b))
	holder := holderIn(wf, "sample")
	executor.New(runOf(wf), engine.Options{Client: testenv.API}).Advance(b.Context(),
		engine.Step{Holder: holder, Source: spec.Source{Text: []byte(step)}})
	record := &corev1.ConfigMap{}
	require.NoError(b, testenv.API.Get(b.Context(), key(wf.Namespace, "rayshare-"+holder.ID()), record))
	return &testenv.Clusters(b, wf.Namespace)[0], record
}

// populate returns a namespace with busy clusters, each with that many locks and their records, and with unused ones.
func populate(b *testing.B, busy, locks, unused int) string {
	model, modelRecord := sample(b)
	namespace, locker := testenv.Namespace(b), pool.New(testenv.API, emptyCache{}, clock.RealClock{}, 24*time.Hour)
	inParallel(b, busy+unused, func(i int) error {
		wf := &wfv1.Workflow{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: fmt.Sprint("run-", i), UID: uuid.NewUUID()}}
		clusterKey, err := sharing.NewKey(sharing.Request{
			Namespace: namespace, Scope: sharing.ScopeLabels, RunLabels: map[string]string{sharing.PoolLabel: wf.Name}, Spec: model.Spec,
		})
		if err != nil {
			return err
		}
		claim := pool.Claim{Key: clusterKey, Template: &rayv1.RayCluster{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}, Spec: model.Spec}}
		var holders []sharing.Holder
		for n := 0; n == 0 || n < locks && i < busy; n++ {
			claim.Lock = sharing.Lock{Version: 1, Holder: holderIn(wf, fmt.Sprint(wf.Name, "-", n)), Run: wf.UID, Acquired: time.Now(),
				Expires: time.Now().Add(24 * time.Hour)}
			lock, err := json.Marshal(claim.Lock)
			if err != nil {
				return err
			}
			metav1.SetMetaDataAnnotation(&claim.Template.ObjectMeta, "lock.rayshare.dev/"+claim.Lock.Holder.ID(), string(lock))
			holders = append(holders, claim.Lock.Holder)
		}
		cluster, err := locker.Acquire(b.Context(), claim)
		if err != nil {
			return err
		}
		if i >= busy {
			return locker.Release(b.Context(), sharing.RefTo(cluster), claim.Lock.Holder, time.Time{})
		}
		for _, holder := range holders {
			record, copyErr := copyRecord(modelRecord, runOf(wf), holder, sharing.RefTo(cluster))
			err = errors.Join(err, copyErr, testenv.API.Create(b.Context(), record))
		}
		return err
	})
	return namespace
}

func copyRecord(model *corev1.ConfigMap, run engine.Run, holder sharing.Holder, cluster sharing.ClusterRef) (*corev1.ConfigMap, error) {
	var fields map[string]any
	err := json.Unmarshal([]byte(model.Data["record.json"]), &fields)
	request, _ := fields["request"].(map[string]any)
	placement, _ := fields["placement"].(map[string]any)
	request["run"], request["holder"], placement["cluster"] = run, holder, cluster
	text, encodeErr := json.Marshal(fields)
	record := &corev1.ConfigMap{Data: map[string]string{"record.json": string(text)}, ObjectMeta: metav1.ObjectMeta{
		Namespace: run.Namespace, Name: "rayshare-" + holder.ID(), Labels: model.DeepCopy().Labels,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: run.APIVersion, Kind: run.Kind, Name: run.Name, UID: run.UID}},
	}}
	record.Labels[sharing.RunLabel] = string(run.UID)
	return record, errors.Join(err, encodeErr)
}

// foreignWorkflow is a running workflow of ten pods, which has nothing to do with Ray.
func foreignWorkflow(namespace string, i int) *wfv1.Workflow {
	name := fmt.Sprint("foreign-", i)
	wf := &wfv1.Workflow{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name,
			Labels: map[string]string{"workflows.argoproj.io/phase": "Running", "team": "reports"}},
		Status: wfv1.WorkflowStatus{Phase: wfv1.WorkflowRunning, StartedAt: metav1.Now(), Nodes: wfv1.Nodes{}},
	}
	for n := range 10 {
		id, template := fmt.Sprint(name, "-123456789", n), fmt.Sprint("stage-", n)
		wf.Spec.Templates = append(wf.Spec.Templates,
			wfv1.Template{Name: template, Container: &corev1.Container{Image: "example.com/reports:1", Args: []string{"run", template}}})
		wf.Status.Nodes[id] = wfv1.NodeStatus{
			ID: id, Name: name + "." + template, DisplayName: template, TemplateName: template, Type: wfv1.NodeTypePod, Phase: wfv1.NodeSucceeded,
			BoundaryID: name, HostNodeName: "node-1", StartedAt: metav1.Now(), FinishedAt: metav1.Now(), Progress: "1/1",
		}
	}
	return wf
}
