package inspect

import (
	"context"
	"net/http"
	"slices"

	rayv1 "github.com/ray-project/kuberay/ray-operator/apis/ray/v1"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/internal/ray/raystate"
	"github.com/rayshare/rayshare/sharing"
)

// Leftover is something on a cluster that has outlasted its job.
type Leftover struct {
	What string `json:"what"`
	// Job has left it. Run is empty if that was no step's.
	Job string `json:"job"`
	Run string `json:"run,omitempty"`
}

// Leftovers asks a cluster's Ray.
func Leftovers(ctx context.Context, options engine.Options, cluster *rayv1.RayCluster) ([]Leftover, error) {
	ray, err := raycluster.NewManager(&options).Ray(ctx, cluster)
	if err != nil {
		return nil, err
	}
	inventory, err := raystate.ReadInventory(ctx, ray, "")
	if err != nil {
		return nil, err
	}
	things := inventory.Detached()
	err = raystate.FindOwners(ctx, ray, things)
	var leftovers []Leftover
	for _, t := range slices.DeleteFunc(things, func(t raystate.Thing) bool { return !t.Owner.Ended }) {
		leftovers = append(leftovers, Leftover{What: t.String(), Job: t.Owner.Job, Run: t.Owner.Run})
	}
	return leftovers, err
}

// Head is the way into a cluster.
type Head struct {
	Pod, Container string
	// Dashboard is reached with Transport, which is nil inside the Kubernetes cluster, and wants Token if that is set.
	Dashboard, Token string
	Transport        http.RoundTripper
}

// HeadOf fails with sharing.ErrGone if the cluster is.
func HeadOf(ctx context.Context, options engine.Options, ref sharing.ClusterRef) (Head, error) {
	cluster, err := sharing.Read(ctx, options.Client, ref)
	if err != nil {
		return Head{}, err
	}
	ray, err := raycluster.NewManager(&options).Ray(ctx, cluster)
	head := Head{Pod: cluster.Status.Head.PodName, Container: raycluster.HeadContainer(cluster).Name, Dashboard: ray.URL, Token: ray.Token}
	if ray.HTTP != nil {
		head.Transport = ray.HTTP.Transport
	}
	return head, err
}
