// Package loan lends a step's cluster to a command, and takes it back.
package loan

import (
	"context"
	"time"

	"k8s.io/client-go/rest"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/raycluster"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/sharing"
)

// TakeBack returns nil once the jobs that a command has submitted have ended. What it has made through Ray Client goes with its run.
func TakeBack(ctx context.Context, clusters *raycluster.Manager, dashboard ray.Client, r *record.Record) error {
	jobs, err := dashboard.Jobs(ctx)
	if err != nil {
		return &result.Unreachable{Cause: err}
	}
	var waiting error
	for _, job := range jobs {
		switch own := job.Metadata[record.LoanKey] == r.ObjectName(); {
		case own && job.ID != "" && !job.Status.Ended():
			err = dashboard.Stop(ctx, job.ID)
			if err == nil && job.Status == ray.Pending && clusters.Now().Sub(r.Stopping.At) >= pendingTimeout {
				err = dashboard.KillPending(ctx, job.ID)
			}
			waiting = result.Poll(r.Stopping.At, "stopping job %s, which the command has submitted", job.ID)
		case job.ID == "" && job.Metadata[node.RunKey] == "" && job.StartTime >= r.Bound.UnixMilli() && r.ClearsUp():
			err = clusters.Pool.Retire(ctx, *r.Cluster, sharing.RetiredUsed,
				"a driver has connected past rayshare exec, so nothing says what it has left")
		}
		if err != nil {
			return err
		}
	}
	return waiting
}

// pendingTimeout is how long a job that has not started gets to take a stop.
const pendingTimeout = 5 * time.Second

// Of returns the way into the cluster that a record has borrowed. outside is set unless this process can reach Services.
func Of(ctx context.Context, clusters *raycluster.Manager, r *record.Record, outside *rest.Config) (engine.Loan, error) {
	cluster, err := clusters.Get(ctx, *r.Cluster)
	if err != nil {
		return engine.Loan{}, err
	}
	dashboard, err := clusters.Ray(ctx, cluster)
	if err != nil {
		return engine.Loan{}, err
	}
	version, err := dashboard.Version(ctx)
	job := r.Submission(nil).Job
	dashboardPort, clientPort := raycluster.Ports(cluster)
	return engine.Loan{
		Cluster: cluster.Name, Ray: version.Ray, Token: dashboard.Token, RuntimeEnv: job.RuntimeEnv, Metadata: job.Metadata,
		Dashboard: raycluster.Dialer(outside, cluster, dashboardPort), Client: raycluster.Dialer(outside, cluster, clientPort),
	}, err
}
