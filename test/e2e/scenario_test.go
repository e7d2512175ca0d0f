//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"maps"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/sharing"
)

const (
	// patience only bounds a test that has already gone wrong. On two busy cores a head may crash
	// while it starts, and then has to wait for its turn again.
	patience = 10 * time.Minute
	tick     = 500 * time.Millisecond
)

// scenario is one test's runs. When the test ends, it checks that they have left nothing behind.
type scenario struct {
	testing.TB
	// pool is a value for the pool label that no other test uses.
	pool      string
	namespace string
	runs      []client.Object
	// downloads counts the wheels that its servers have sent.
	downloads atomic.Int64
}

func parallel(t *testing.T) *scenario {
	t.Parallel()
	return alone(t)
}

func alone(tb testing.TB) *scenario {
	s := &scenario{TB: tb, namespace: demoNamespace, pool: "test-" + rand.String(6)}
	tb.Cleanup(s.checkNothingLeft)
	return s
}

// Context outlives the test's own, which has ended when clean-up runs.
func (s *scenario) Context() context.Context { return context.WithoutCancel(s.TB.Context()) }

func (s *scenario) eventually(what string, check func(c *assert.CollectT)) {
	s.Helper()
	require.EventuallyWithT(s, check, patience, tick, "waiting until %s", what)
}

// expand fills in $POOL, and the lab's Ray $IMAGE.
func (s *scenario) expand(manifest string) string {
	if strings.Contains(manifest, "$IMAGE") {
		manifest = strings.ReplaceAll(manifest, "$IMAGE", s.defaultImage())
	}
	return strings.ReplaceAll(manifest, "$POOL", s.pool)
}

func (s *scenario) defaultImage() string {
	var configMap corev1.ConfigMap
	require.NoError(s, api.Get(s.Context(), s.key("rayshare"), &configMap))
	config, err := config.Parse([]byte(configMap.Data["config.yaml"]))
	require.NoError(s, err)
	profile, err := config.Profiles["default"].Decode()
	require.NoError(s, err)
	return profile.Cluster.Image
}

func (s *scenario) decode(manifest string, object client.Object) {
	s.Helper()
	require.NoError(s, yaml.UnmarshalStrict([]byte(s.expand(manifest)), object))
	if namespaced, err := api.IsObjectNamespaced(object); assert.NoError(s, err) && namespaced {
		object.SetNamespace(s.namespace)
	}
}

// create makes an object that is no run, and deletes it when the test ends.
func (s *scenario) create(manifest string, object client.Object) {
	s.Helper()
	s.decode(manifest, object)
	require.NoError(s, api.Create(s.Context(), object))
	s.Cleanup(func() { assert.NoError(s, client.IgnoreNotFound(api.Delete(s.Context(), object))) })
}

// start creates a run in a pool, or with "" in none.
func (s *scenario) start(run client.Object, pool string) {
	s.Helper()
	if run.GetName() == "" && run.GetGenerateName() == "" {
		run.SetGenerateName(s.pool + "-")
	}
	if pool != "" {
		labels := map[string]string{}
		maps.Copy(labels, run.GetLabels())
		labels[sharing.PoolLabel] = pool
		run.SetLabels(labels)
	}
	require.NoError(s, api.Create(s.Context(), run))
	s.runs = append(s.runs, run)
}

func (s *scenario) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: s.namespace, Name: name}
}

func ownedBy(run client.Object) []client.ListOption {
	return []client.ListOption{client.InNamespace(run.GetNamespace()), client.MatchingLabels{sharing.RunLabel: string(run.GetUID())}}
}

// command returns a call of kubectl, argo or rayshare for the tests' namespace.
func (s *scenario) command(program string, args ...string) *exec.Cmd {
	target := []string{"--namespace", s.namespace}
	if kubeContext != "" {
		target = append(target, "--context", kubeContext)
	}
	return exec.CommandContext(s.Context(), program, slices.Concat(args[:1], target, args[1:])...)
}

func (s *scenario) run(program string, args ...string) string {
	s.Helper()
	output, err := s.command(program, args...).CombinedOutput()
	require.NoError(s, err, "%s %q: %s", program, args, output)
	return string(output)
}

// record is the part of a step's record that tests read. It is a stored format, so it stays valid.
type record struct {
	Job                 string `json:"-"`
	Log                 string `json:"-"`
	Outputs             string `json:"-"`
	Created, Dequeued   time.Time
	Cluster             sharing.ClusterRef
	HandedOver, Started time.Time
	Locked              time.Time
	Submitted, Ended    time.Time
	Seen                bool
	Verdict             *struct {
		Phase, Message string
		At, KeptUntil  time.Time
	}
}

func (s *scenario) records(run client.Object) []record {
	var list corev1.ConfigMapList
	assert.NoError(s, api.List(s.Context(), &list, ownedBy(run)...))
	records := make([]record, len(list.Items))
	for i, configMap := range list.Items {
		text := []byte(configMap.Data["record.json"])
		var parts struct{ Version int }
		if assert.NoError(s, json.Unmarshal(text, &parts)); parts.Version < 3 {
			assert.NoError(s, json.Unmarshal(text, &records[i]))
		} else {
			r := &records[i]
			assert.NoError(s, json.Unmarshal(text, &struct{ Request, Waits, Placement, Job, Outcome *record }{r, r, r, r, r}))
		}
		records[i].Job, records[i].Log, records[i].Outputs = configMap.Name, configMap.Data["log"], configMap.Data["outputs.json"]
	}
	return records
}

// awaitRunning returns the record of a job of run that Ray calls running.
func (s *scenario) awaitRunning(run client.Object) record {
	s.Helper()
	var running record
	s.eventually("a job of "+run.GetName()+" runs", func(c *assert.CollectT) {
		records := s.records(run)
		i := slices.IndexFunc(records, func(r record) bool { return !r.Started.IsZero() && r.Verdict == nil })
		require.GreaterOrEqual(c, i, 0, "records: %+v", records)
		running = records[i]
	})
	return running
}

// jobsBegun counts the jobs of run that were seen running, or succeeded too fast for that.
func (s *scenario) jobsBegun(run client.Object) (count int) {
	for _, r := range s.records(run) {
		if !r.Started.IsZero() || r.Verdict != nil && r.Verdict.Phase == "Succeeded" {
			count++
		}
	}
	return count
}

// untilJobsBeatTheLimit doubles an engine's time limit until it cuts off jobs that run, and returns it.
// Engines count from a run's start, and on busy cores Ray can take half a minute to begin a job.
func (s *scenario) untilJobsBeatTheLimit(limit time.Duration, attempt func(limit time.Duration) (begun bool)) time.Duration {
	s.Helper()
	for ; !attempt(limit); limit *= 2 {
		s.Logf("not all jobs began within %s", limit)
		require.Less(s, limit, patience/5)
	}
	return limit
}

// clustersUsed returns the distinct clusters of the runs' steps.
func (s *scenario) clustersUsed(runs ...client.Object) []sharing.ClusterRef {
	used := map[sharing.ClusterRef]bool{}
	for _, run := range runs {
		for _, r := range s.records(run) {
			used[r.Cluster] = true
		}
	}
	return slices.Collect(maps.Keys(used))
}

func (s *scenario) clusters(options ...client.ListOption) []rayv1.RayCluster {
	var list rayv1.RayClusterList
	assert.NoError(s, api.List(s.Context(), &list, append(options, client.InNamespace(s.namespace))...))
	return list.Items
}

func (s *scenario) awaitGone(object client.Object) {
	s.Helper()
	s.eventually(object.GetName()+" is gone", func(c *assert.CollectT) {
		current := object.DeepCopyObject().(client.Object)
		err := api.Get(s.Context(), client.ObjectKeyFromObject(object), current)
		assert.True(c, apierrors.IsNotFound(err) || err == nil && current.GetUID() != object.GetUID(), "error: %v", err)
	})
}

func clusterStub(ref sharing.ClusterRef) *rayv1.RayCluster {
	return &rayv1.RayCluster{ObjectMeta: metav1.ObjectMeta{Namespace: ref.Namespace, Name: ref.Name, UID: ref.UID}}
}
