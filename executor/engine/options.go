package engine

import (
	"log/slog"
	"net/http"
	"time"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// DefaultLockLifetime is how long a lock lives unless it is renewed.
const DefaultLockLifetime = 2 * time.Minute

// Options are the surroundings of an Executor or a Janitor. Only Client is required.
type Options struct {
	// Client must not read from a cache.
	Client client.Client
	// Cached serves the reads that are repeated while a step waits. Default: Client.
	Cached client.Reader
	Clock  clock.PassiveClock
	Log    *slog.Logger
	// LockLifetime defaults to DefaultLockLifetime.
	LockLifetime time.Duration
	// Image is that of submitter pods and of the node agent. Default: the one that the chart names in the namespace.
	Image Image
	// Engine, if set, lets an Executor stop the jobs of the attempts that its steps replace.
	Engine Engine
	// Route defaults to the head's Service, directly.
	Route Route
}

// Route returns the address of a port of a cluster's head, and the client that reaches it.
type Route func(cluster *rayv1.RayCluster, port string) (string, *http.Client)

// Image says how to get rayshare's own image.
type Image struct {
	Name        string
	PullPolicy  corev1.PullPolicy
	PullSecrets []string
}

// Now returns the time of Clock, in UTC.
func (o *Options) Now() time.Time { return o.Clock.Now().UTC() }
