package executor

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/rayshare/rayshare/executor/api"
	"github.com/rayshare/rayshare/executor/config"
	"github.com/rayshare/rayshare/executor/inspect"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/janitor"
	"github.com/rayshare/rayshare/executor/logs"
	"github.com/rayshare/rayshare/executor/server"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/lib/artifact"
)

// These types are defined, and documented, in the packages below.
//
//nolint:revive // a comment on each would repeat that of its definition
type (
	Spec             = spec.Spec
	FilesSpec        = spec.FilesSpec
	QueueSpec        = spec.QueueSpec
	RuntimeEnv       = spec.RuntimeEnv
	RuntimeEnvConfig = spec.RuntimeEnvConfig
	DriverSpec       = spec.DriverSpec
	ClusterSpec      = spec.ClusterSpec
	ClusterMetadata  = spec.ClusterMetadata
	ShortForm        = spec.ShortForm
	PodOptions       = spec.PodOptions
	GroupSpec        = spec.GroupSpec
	WorkerSpec       = spec.WorkerSpec
	AuthMode         = spec.AuthMode
	SharingSpec      = spec.SharingSpec
	KeepPolicy       = spec.KeepPolicy
	LeftoversPolicy  = spec.LeftoversPolicy
	SubmitterSpec    = spec.SubmitterSpec
	SubmitterMode    = spec.SubmitterMode
	Duration         = spec.Duration
	KeepDuration     = spec.KeepDuration
	Source           = spec.Source
	InvalidError     = spec.InvalidError

	Artifacts         = artifact.Set
	Artifact          = artifact.Artifact
	ArtifactReference = artifact.Reference

	Config  = config.Config
	Limits  = config.Limits
	Draft   = config.Draft
	Standby = config.Standby

	Run         = api.Run
	Step        = api.Step
	Container   = api.Container
	Phase       = api.Phase
	Status      = api.Status
	Outputs     = api.Outputs
	Options     = api.Options
	Image       = api.Image
	Engine      = api.Engine
	RunKind     = api.RunKind
	Reply       = api.Reply
	Node        = api.Node
	NodeOutputs = api.NodeOutputs
	Parameter   = api.Parameter

	Server     = server.Server
	Call       = server.Call
	Janitor    = janitor.Janitor
	Observer   = janitor.Observer
	Action     = janitor.Action
	Swept      = janitor.Swept
	StoredStep = inspect.StoredStep
	Waits      = inspect.Waits
	LogPrinter = logs.Printer
)

// So are these constants.
//
//nolint:revive // each line has the values of one type
const (
	AuthToken, AuthNone                  = spec.AuthToken, spec.AuthNone
	KeepNever, KeepOnFailure, KeepAlways = spec.KeepNever, spec.KeepOnFailure, spec.KeepAlways
	LeftoversKeep, LeftoversRemove       = spec.LeftoversKeep, spec.LeftoversRemove
	SubmitFromPod, SubmitInline          = spec.SubmitFromPod, spec.SubmitInline
	TokenSecret                          = spec.TokenSecret

	Pending, Running, Succeeded, Failed, Error = api.Pending, api.Running, api.Succeeded, api.Failed, api.Error
	OutputJobID, OutputCluster                 = api.OutputJobID, api.OutputCluster
	OutputDashboardURL, OutputExitCode         = api.OutputDashboardURL, api.OutputExitCode
	DefaultLockLifetime, Finalizer             = api.DefaultLockLifetime, api.Finalizer

	PluginKey, ExecutePath                               = server.PluginKey, server.ExecutePath
	ActionKeep, ActionDelete, ActionClose, ActionRelease = janitor.ActionKeep, janitor.ActionDelete, janitor.ActionClose, janitor.ActionRelease
	OwnerlessLabel                                       = record.OwnerlessLabel

	// Deprecated: use ActionRelease.
	ActionLetGo = ActionRelease
	// Deprecated: use CancelTimeout.
	CancelPatience = CancelTimeout
)

// ErrBadCall is server.ErrBadCall.
var ErrBadCall = server.ErrBadCall

// ParseConfig is config.Parse.
func ParseConfig(text []byte) (Config, error) { return config.Parse(text) }

// ParseConfigMap is config.ParseConfigMap.
func ParseConfigMap(data map[string]string) (Config, error) { return config.ParseConfigMap(data) }

// NewJanitor is janitor.New.
func NewJanitor(options Options, engines ...Engine) *Janitor { return janitor.New(options, engines...) }

// CacheOptions is janitor.CacheOptions.
func CacheOptions(namespaces []string, engines ...Engine) cache.Options {
	return janitor.CacheOptions(namespaces, engines...)
}

// Records selects the ConfigMaps that are records: of the steps that have ended, or of the others.
func Records(ended bool) labels.Selector { return record.Selector(ended) }

// ReadStep is inspect.ReadStep.
func ReadStep(configMap *corev1.ConfigMap) (StoredStep, error) { return inspect.ReadStep(configMap) }

// StoredSteps is inspect.StoredSteps.
func StoredSteps(ctx context.Context, reader client.Reader, namespace, name string) ([]StoredStep, error) {
	return inspect.StoredSteps(ctx, reader, namespace, name)
}

// ThroughAPIServer returns an Options.Route for processes outside the Kubernetes cluster.
func ThroughAPIServer(restConfig *rest.Config) (api.Route, error) {
	return raycluster.ThroughAPIServer(restConfig)
}
