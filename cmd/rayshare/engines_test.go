package main

import (
	"context"
	"path/filepath"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/engine/check"
	"github.com/rayshare/rayshare/executor/engine/registry"
	"github.com/rayshare/rayshare/executor/inspect"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/strict/yamlnode"
	"github.com/rayshare/rayshare/internal/testenv"
	"github.com/rayshare/rayshare/sharing"
)

// cron is a whole engine that only this file knows. Its runs are PodTemplates, which its manifests call Jobs.
type cron struct{}

func (cron) Name() string { return "cron" }

func (cron) Kinds() []engine.RunKind {
	return []engine.RunKind{{Run: &corev1.PodTemplate{}, Finished: func(client.Object) time.Time { return time.Time{} }}}
}

func (cron) Alive(ctx context.Context, reader client.Reader, namespace string, holder sharing.Holder) (bool, error) {
	var run corev1.PodTemplate
	err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: holder.Name}, &run)
	return err == nil && run.DeletionTimestamp == nil, client.IgnoreNotFound(err)
}

// cronContainer is "rayshare run --cron-job NAME STEP".
type cronContainer struct {
	name *string
	run  corev1.PodTemplate
}

func (c *cronContainer) PassesStep() bool        { return *c.name != "" }
func (*cronContainer) Detect(registry.Host) bool { return false }

func (c *cronContainer) Identify(ctx context.Context, host registry.Host) (engine.Run, engine.Engine, error) {
	err := host.Get(ctx, client.ObjectKey{Namespace: host.Namespace, Name: *c.name}, &c.run)
	return engine.Run{APIVersion: "v1", Kind: "PodTemplate", Namespace: host.Namespace, Name: c.run.Name, UID: c.run.UID}, cron{}, err
}

func (c *cronContainer) Step(_ string, source spec.Source, args []string) (engine.Step, error) {
	source.Text = []byte(args[0])
	return engine.Step{Holder: sharing.Holder{Engine: "cron", Kind: "PodTemplate", Name: c.run.Name, UID: c.run.UID, Step: "0"},
		Name: "tick", Source: source}, nil
}

func (*cronContainer) Finish(_ context.Context, _ registry.Host, status engine.Status) (engine.Status, error) {
	status.Message = "cron has noted: " + status.Message
	return status, nil
}

var cronIntegration = registry.Integration{
	Title: "Cron", Engine: cron{},
	Container: func(flags *pflag.FlagSet) registry.Container {
		return &cronContainer{name: flags.String("cron-job", "", "")}
	},
	StepName: func(step inspect.StoredStep) string { return "hourly-" + step.Name },
	Manifests: &registry.Manifests{Group: "cron.example", Finder: func() func(*yaml.Node) (registry.FoundStep, bool) {
		return func(node *yaml.Node) (registry.FoundStep, bool) {
			step := yamlnode.Get(node, "onRay")
			return registry.FoundStep{Draft: config.Draft{Node: step}}, step != nil
		}
	}},
	Doctor: &check.Engine{Resource: "v1/podtemplates", Check: func(_ context.Context, e *check.Exam) []string {
		e.OK("Cron", "its clock ticks")
		return []string{"default"}
	}},
}

// It is not parallel, since the registry is the whole process's.
func TestEngineThatOnlyRegistersItselfWorksInEveryCommand(t *testing.T) {
	t.Cleanup(registry.Register(cronIntegration))
	m := newTeam(t)
	said := func(command *cobra.Command, args ...string) string {
		stdout, stderr, _ := call(t, command, "", append(args, m.flags...)...)
		return stdout + stderr
	}

	findings, _, err := call(t, newValidateCommand(), "{apiVersion: cron.example/v1, kind: Job, spec: {onRay: {entrypont: x}}}", "-")
	require.Error(t, err)
	assert.Contains(t, findings, `did you mean "entrypoint"?`)
	assert.Contains(t, said(newDoctorCommand()), "Cron: its clock ticks")

	run := &corev1.PodTemplate{ObjectMeta: metav1.ObjectMeta{Namespace: m.namespace, Name: "nightly"}}
	run.Template.Spec.Containers = []corev1.Container{{Name: "main", Image: "any"}}
	require.NoError(t, testenv.API.Create(t.Context(), run))
	assert.Contains(t, said(newRunCommand(), "--cron-job=nightly", "{prewarm: true, cluster: {image: 'ray:2.54.0'}}"),
		"cron has noted: cluster rayshare-")
	assert.Contains(t, said(newStatusCommand()), "podtemplate/nightly (prewarming)")
	assert.Contains(t, said(newLogsCommand(), "nightly"), "hourly-tick")

	startController(t, m.namespace, "--engines=cron")
	require.NoError(t, testenv.API.Delete(t.Context(), run))
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		assert.True(c, apierrors.IsNotFound(testenv.API.Get(t.Context(), client.ObjectKeyFromObject(run), run)), "the finalizer is off")
		assert.NotNil(c, testenv.Clusters(t, m.namespace)[0].DeletionTimestamp)
	}, testenv.Patience, testenv.Tick)
}

func TestKubectlsFlagsWork(t *testing.T) {
	m := newTeam(t)
	_, _, err := call(t, newStatusCommand(), "", append(m.flags, "--as=nobody", "--request-timeout=1m")...)
	require.ErrorContains(t, err, `User "nobody" cannot list`)

	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "missing"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	var flags kubeFlags
	flags.addTo(new(pflag.FlagSet))
	_, err = flags.connect()
	require.ErrorContains(t, err, "no Kubernetes cluster is configured")
}
