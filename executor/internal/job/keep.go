package job

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/executor/api"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/sharing"
)

// keepUntil returns until when the step keeps its cluster, or the zero time. A cluster that never got
// the job, or has lost its pods, has nothing to show.
func (m *Manager) keepUntil(ctx context.Context, r *record.Record, verdict result.Verdict) (time.Time, error) {
	policy := r.Step.Sharing
	wanted := policy.Keep == spec.KeepAlways || policy.Keep == spec.KeepOnFailure && verdict.Phase != api.Succeeded && !verdict.Cancelled
	if !wanted || r.Bound.IsZero() || r.OnExisting() {
		return time.Time{}, nil
	}
	switch cluster, err := sharing.Read(ctx, m.Client, *r.Cluster); {
	case errors.Is(err, sharing.ErrGone), err == nil && (cluster.DeletionTimestamp != nil || ptr.Deref(cluster.Spec.Suspend, false)):
		return time.Time{}, nil
	case err != nil:
		return time.Time{}, err
	case policy.KeepFor.Forever:
		return sharing.Forever, nil
	}
	return verdict.At.Add(time.Duration(policy.KeepFor.Duration)), nil
}

// KeepNotice says which cluster is kept, until when, and how to reach it.
func KeepNotice(r *record.Record, until time.Time) string {
	when := "until " + until.Format(time.RFC3339)
	if until.Equal(sharing.Forever) {
		when = "until it is released"
	}
	notice := fmt.Sprintf("Cluster %s is kept %s.", r.Cluster.Name, when)
	if !ptr.Deref(r.Step.Sharing.KeepWorkers, true) && !r.WorkersStay {
		notice += " Its workers are not."
	}
	if dashboard, err := url.Parse(r.Dashboard); err == nil {
		service, _, _ := strings.Cut(dashboard.Hostname(), ".")
		notice += fmt.Sprintf("\nIts dashboard: kubectl -n %s port-forward service/%s %s", r.Run.Namespace, service, dashboard.Port())
	}
	if cluster, _ := r.Step.Cluster.RayClusterSpec(); cluster.AuthOptions != nil && r.RayWithoutToken == "" {
		notice += fmt.Sprintf(" (the token is in the Secret %s)", spec.TokenSecret)
	}
	return notice + fmt.Sprintf("\nTo delete it now: rayshare release -n %s %s", r.Run.Namespace, r.Cluster.Name)
}
