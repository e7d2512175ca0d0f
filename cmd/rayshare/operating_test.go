package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/metrics"

	"github.com/rayshare/rayshare/cmd/rayshare/internal/cli"
	"github.com/rayshare/rayshare/executor"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/foreground"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/ray/raytest"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

// team is a namespace whose steps the test drives by hand, on a stand-in for Ray.
type team struct {
	*testing.T
	namespace string
	flags     []string
	ray       *raytest.Ray
}

func newTeam(t *testing.T) *team {
	namespace := testenv.Namespace(t)
	return &team{t, namespace, []string{"--kubeconfig", kubeconfig(t), "-n", namespace}, raytest.Start(t)}
}

type teamStep struct {
	*team
	executor *executor.Executor
	step     engine.Step
}

// begin advances a new step once. Without a workflow, it is from a terminal.
func (m *team) begin(wf *wfv1.Workflow, pool, fields string) *teamStep {
	run, holder := foreground.TerminalRun(m.namespace)
	if wf != nil {
		run = engine.Run{APIVersion: "argoproj.io/v1alpha1", Kind: "Workflow", Namespace: m.namespace, Name: wf.Name, UID: wf.UID}
		holder = sharing.Holder{Engine: "argo", Kind: run.Kind, Name: run.Name, UID: run.UID, Attempt: "0", Step: holder.Name}
	}
	return m.beginAs(run, holder, "fit", pool, fields)
}

func (m *team) beginAs(run engine.Run, holder sharing.Holder, name, pool, fields string) *teamStep {
	s := &teamStep{m, executor.New(run, engine.Options{Client: testenv.API, Route: m.ray.Route}), engine.Step{
		Holder: holder, Name: name, RunLabels: map[string]string{sharing.PoolLabel: pool},
		Source: spec.Source{Text: []byte("{cluster: {image: 'rayproject/ray:2.54.0'}, submitter: {mode: inline}, " + fields + "}")},
	}}
	s.advance()
	return s
}

func (s *teamStep) advance() engine.Status { return s.executor.Advance(s.Context(), s.step) }
func (s *teamStep) job() string            { return "rayshare-" + s.step.Holder.ID() }

// run starts the step's cluster, with two GPUs, and its job.
func (s *teamStep) run() *teamStep {
	s.startClusters()
	s.advance()
	s.ray.Run(s.job(), "")
	require.Equal(s, engine.Running, s.advance().Phase)
	return s
}

func (m *team) startClusters() {
	for _, cluster := range testenv.Clusters(m, m.namespace) {
		if before := cluster.DeepCopy(); !sharing.Provisioned(&cluster) {
			cluster.Status = rayv1.RayClusterStatus{DesiredGPU: resource.MustParse("2"), DesiredWorkerReplicas: 1, ReadyWorkerReplicas: 1}
			require.NoError(m, testenv.API.Status().Patch(m.Context(), &cluster, client.MergeFrom(before)))
			testenv.MakeReady(m, &cluster)
		}
	}
}

func (s *teamStep) exit(code int) {
	s.ray.Exit(s.job(), code)
	require.True(s, s.advance().Phase.Final())
}

// fill makes a cluster in each state, and returns the workflow that uses some.
func (m *team) fill() *wfv1.Workflow {
	wf := m.workflow()
	m.begin(nil, "idle", "entrypoint: x, sharing: {idleTimeout: 1h, maxAge: 30m}").run().exit(0)
	m.begin(nil, "kept", "entrypoint: x, sharing: {keep: onFailure, keepFor: 2h}").run().exit(3)
	m.begin(wf, "prewarmed", "prewarm: true")
	for i := range 3 {
		if step := m.begin(wf, "busy", "entrypoint: x, sharing: {maxJobs: 1}"); i == 0 {
			step.run()
		}
	}
	m.begin(wf, "queued", "entrypoint: x")
	for _, cluster := range testenv.Clusters(m, m.namespace) {
		if cluster.Labels[sharing.PoolLabel] == "queued" {
			cluster.Spec.Suspend, cluster.Labels["kueue.x-k8s.io/queue-name"] = new(true), "gpus"
			require.NoError(m, testenv.API.Update(m.Context(), &cluster))
		}
	}
	m.begin(nil, "starting", "entrypoint: x")
	return wf
}

func TestStatusSaysWhoHoldsEachClusterAndWhenItGoes(t *testing.T) {
	m := newTeam(t)
	m.fill()
	table, _, err := call(t, newStatusCommand(), "", m.flags...)
	require.NoError(t, err)
	for _, row := range []string{
		`^NAME +LABELS +STATE +SIZE +QUEUE +AGE +USED BY +DELETION\n`,
		`pool=idle +idle +1/1 workers, 2 GPU +- +\d+s +- +in 2\dm\n`,
		`pool=kept +kept .* terminal/run-\w+ \(keeping\) +in 11\dm\n`,
		`pool=prewarmed +prewarmed .* workflow/train \(prewarming\) +in use`,
		`pool=busy +busy .* workflow/train \(running\), workflow/train \(2 waiting for a slot\) +in use`,
		`pool=queued +queued +0/0 workers +gpus .* workflow/train \(waiting for quota\) `,
		`pool=starting +starting .* terminal/run-\w+ \(starting\) `,
	} {
		assert.Regexp(t, row, table)
	}
	text, _, err := call(t, newStatusCommand(), "", append(m.flags[:2:2], "-A", "-o", "json")...)
	require.NoError(t, err)
	var all []cli.ClusterStatus
	require.NoError(t, json.Unmarshal([]byte(text), &all))
	assert.GreaterOrEqual(t, len(all), 6)
	assert.Contains(t, text, `"step": "fit"`)
}

func TestStatusWatchPrintsEachChange(t *testing.T) {
	m := newTeam(t)
	ctx, stop := context.WithTimeout(t.Context(), testenv.Patience)
	defer stop()
	reader, writer := io.Pipe()
	watch := newStatusCommand()
	watch.SetArgs(append(m.flags, "--watch"))
	watch.SetOut(writer)
	go func() { writer.CloseWithError(watch.ExecuteContext(ctx)) }()
	lines := bufio.NewScanner(reader)
	await := func(text string) {
		for !strings.Contains(lines.Text(), text) {
			require.True(t, lines.Scan(), "%q was not printed: %v", text, lines.Err())
		}
	}
	await("has no clusters")
	step := m.begin(nil, "a", "entrypoint: x")
	await("(starting)")
	step.run()
	await("(running)")
	stop()
	_, err := io.Copy(io.Discard, reader)
	assert.NoError(t, err)
}

func TestCleanupLetsRunsGoAndSaysWhatRemains(t *testing.T) {
	m := newTeam(t)
	wf := m.fill()
	said, _, err := call(t, newCleanupCommand(), "", append(m.flags, "--controller-namespace", m.namespace)...)
	require.NoError(t, err)
	require.NoError(t, testenv.API.Get(t.Context(), client.ObjectKeyFromObject(wf), wf))
	assert.Empty(t, wf.Finalizers)
	for _, cluster := range testenv.Clusters(t, m.namespace) {
		unused := cluster.Labels[sharing.PoolLabel] == "idle"
		assert.Equal(t, unused, cluster.DeletionTimestamp != nil, cluster.Labels)
		assert.Equal(t, !unused, strings.Contains(said, cluster.Name+" REMAINS"), said)
	}
	assert.Contains(t, said, "kubectl delete rayclusters -n "+m.namespace)
	var records corev1.ConfigMapList
	require.NoError(t, testenv.API.List(t.Context(), &records, client.InNamespace(m.namespace)))
	for _, record := range records.Items {
		assert.True(t, record.Name == "rayshare-image" || len(record.OwnerReferences) > 0, "nothing would delete %s", record.Name)
	}
	_, _, err = call(t, newCleanupCommand(), "", m.flags[:2]...)
	assert.ErrorContains(t, err, "name the namespaces")
	_, _, err = call(t, newCleanupCommand(), "", m.flags[0], m.flags[1], "")
	assert.ErrorContains(t, err, "empty namespace")

	token := client.ObjectKey{Namespace: m.namespace, Name: spec.TokenSecret}
	assert.NoError(t, testenv.API.Get(t.Context(), token, &corev1.Secret{}))
	require.NoError(t, testenv.API.DeleteAllOf(t.Context(), &rayv1.RayCluster{}, client.InNamespace(m.namespace)))
	_, _, err = call(t, newCleanupCommand(), "", m.flags...)
	require.NoError(t, err)
	assert.ErrorContains(t, testenv.API.Get(t.Context(), token, &corev1.Secret{}), "not found")

	require.NoError(t, testenv.Anything(t).Create(t.Context(),
		&rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Namespace: m.namespace, Name: "rayshare-controller"}}))
	_, _, err = call(t, newCleanupCommand(), "", m.flags...)
	assert.ErrorContains(t, err, "still installed")
}

func scrapeMetrics() string {
	return assert.HTTPBody(promhttp.HandlerFor(metrics.Registry, promhttp.HandlerOpts{}).ServeHTTP, http.MethodGet, "/", nil)
}

func (m *team) awaitMetrics(patterns ...string) {
	m.Helper()
	require.EventuallyWithT(m, func(c *assert.CollectT) {
		var ours string
		for line := range strings.Lines(scrapeMetrics()) {
			if strings.Contains(line, m.namespace) {
				ours += line
			}
		}
		for _, pattern := range patterns {
			assert.Regexp(c, pattern, ours)
		}
	}, testenv.Patience, 10*testenv.Tick)
}

func TestControllerReportsAClustersLife(t *testing.T) {
	m := newTeam(t)
	startController(t, m.namespace, "--sweep-period=1s")
	m.awaitMetrics(`rayshare_clusters{.*"busy"} 0`, `rayshare_sweeps_total{.*"ok"} [1-9]`)
	assert.Regexp(t, `(?s)go_goroutines [1-9].*process_resident_memory_bytes [1-9]`, scrapeMetrics())
	m.begin(nil, "a", "entrypoint: x").run().exit(0)
	m.awaitMetrics(`rayshare_clusters{.*"idle"} 1`, `rayshare_idle_resource_seconds_total{.*"gpu",state="idle"} [1-9]`,
		`rayshare_resource_seconds_total{.*profile="default",resource="gpu",use="idle"} [1-9]`)
	m.begin(nil, "a", "entrypoint: x, sharing: {keep: onFailure}").run().exit(3)
	cluster := &testenv.Clusters(t, m.namespace)[0]
	metav1.SetMetaDataAnnotation(&cluster.ObjectMeta, "lock.rayshare.dev/garbage", "garbage")
	require.NoError(t, testenv.API.Update(t.Context(), cluster))
	cancelled := m.begin(nil, "b", "entrypoint: x")
	cancelled.step.Cancel = "enough"
	cancelled.advance()
	m.awaitMetrics(`steps_total{engine="terminal".*"Succeeded"} 1\n`, `steps_total{engine="terminal".*"Failed"} 1\n`,
		`steps_total{engine="terminal".*"Cancelled"} 1\n`,
		`starts_total{.*"cold"} 2\n`, `starts_total{.*"reused"} 1\n`, `wait_seconds_count{.*"cluster"} 3\n`,
		`swept_total{action="delete",kind="RayCluster".*} 1\n`, `sweep_problems{.*} 1\n`)

	require.EventuallyWithT(t, func(c *assert.CollectT) {
		var events corev1.EventList
		require.NoError(c, testenv.API.List(t.Context(), &events, client.InNamespace(m.namespace),
			client.MatchingFields{"involvedObject.kind": "RayCluster"}))
		var said string
		for _, event := range events.Items {
			assert.NotEmpty(c, event.InvolvedObject.UID)
			said += event.Reason + ": " + event.Message + "\n"
		}
		assert.Len(c, events.Items, 7, said)
		for _, pattern := range []string{
			"ClusterCreated: Created for Terminal run-", "ClusterReused: Reused for Terminal run-",
			`ClusterKept: Kept until \d{4}-`, "ClusterDeleted: Deleted: it has not started", "NoResources: .*set cluster.head.resources",
		} {
			assert.Regexp(c, pattern, said)
		}
	}, testenv.Patience, testenv.Tick)
}

func TestKubectlCallsItAsAPlugin(t *testing.T) {
	as := func(argv ...string) (string, error) {
		var printed strings.Builder
		root := newRootCommand()
		root.PersistentPreRun = nil
		root.SetOut(&printed)
		root.SetErr(io.Discard)
		root.SetArgs(argv[1:])
		adaptToKubectl(root, argv)
		err := root.ExecuteContext(t.Context())
		return printed.String(), err
	}
	help, err := as("/bin/kubectl-rayshare", "status", "--help")
	require.NoError(t, err)
	assert.Contains(t, help, "kubectl rayshare status [flags]")
	_, err = as("rayshare", "status", "--wach")
	assert.ErrorContains(t, err, "See 'rayshare status --help'")

	m := newTeam(t)
	m.begin(nil, "a", "entrypoint: x")
	for want, args := range map[string][]string{
		m.namespace: {"status", "-n"}, "test": {"status", "--context"}, testenv.Clusters(t, m.namespace)[0].Name: {"release", "-n", m.namespace},
	} {
		offered, err := as(append(append([]string{"kubectl_complete-rayshare", args[0], m.flags[0], m.flags[1]}, args[1:]...), "")...)
		require.NoError(t, err)
		assert.Contains(t, strings.Split(offered, "\n"), want)
	}
	for _, command := range newRootCommand().Commands() {
		assert.True(t, command.GroupID != peopleGroup || command.Example != "", "%s has no example", command.Name())
	}
}
