package raystate

import (
	"context"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/rayshare/rayshare/internal/lib/rayjobs"
)

const (
	// RunVariable marks the processes of a run whose leftovers are to be removed.
	RunVariable = "RAYSHARE_RUN"
	// ClearsKey is in the metadata of a job that removes leftovers, and holds their run's UID.
	ClearsKey = "rayshare.dev/clears"
)

// clearScript removes actors and placement groups, and on each node the marked processes. It spares Ray's own workers: one may be an
// actor that all jobs share. It also drops Ray's debug logs of processes that have long ended. It then fails with the order's Unclearable,
// or if the autoscaler has a request, since nothing tells whose that is. A node that has died meanwhile has nothing left to clear. It must have no '.
//
//go:embed clear.py
var clearScript string

type clearOrder struct {
	Mark       string       `json:"mark"`
	Logs       string       `json:"logs"`
	Autoscales bool         `json:"autoscales"`
	Actors     []namedActor `json:"actors"`
	Groups     []string     `json:"groups"`
	// Unclearable does not spare the rest, for which another run's job may be waiting.
	Unclearable string `json:"unclearable"`
}

type namedActor struct {
	ID        string `json:"id"`
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
}

// UnclearableError says what a run may have left that cannot be removed without harm to others, or at all.
type UnclearableError struct{ What string }

func (e *UnclearableError) Error() string { return e.What }

// Clearing is the removal of what a run has left on a cluster.
type Clearing struct {
	Ray rayjobs.Client
	// JobID is that of the job that does it.
	JobID string
	Run   types.UID
	// Later has the runs on the cluster that have yet to end, and to be cleared.
	Later      []types.UID
	LogFolder  string
	Autoscales bool
}

// Advance starts the removal unless that has been done, and reports whether it is finished. It may fail with an *UnclearableError.
func (c Clearing) Advance(ctx context.Context) (bool, error) {
	switch job, err := c.Ray.Job(ctx, c.JobID); {
	case errors.Is(err, rayjobs.ErrNotFound):
		return false, c.start(ctx)
	case err == nil && job.Status.Ended() && job.Status != rayjobs.Succeeded:
		lines := strings.Split(strings.TrimSpace(job.Message), "\n")
		return false, &UnclearableError{fmt.Sprintf("%.200s", lines[len(lines)-1])}
	default:
		return job.Status == rayjobs.Succeeded, err
	}
}

func (c Clearing) start(ctx context.Context) error {
	inventory, err := ReadInventory(ctx, c.Ray, "")
	if err != nil {
		return err
	}
	things := inventory.Detached()
	if err := FindOwners(ctx, c.Ray, things); err != nil {
		return err
	}
	order := clearOrder{
		Mark: RunVariable + "=" + string(c.Run), Logs: c.LogFolder, Autoscales: c.Autoscales && !inventory.HasDataAutoscaler(), Actors: []namedActor{}, Groups: []string{},
	}
	for _, t := range things {
		switch {
		case slices.Contains(c.Later, t.Owner.RunUID):
		case t.Kind == KindServe:
			order.Unclearable = "Ray does not say whose a Serve application is"
		case t.Owner.RunUID != c.Run:
		case t.Kind == KindGroup:
			order.Groups = append(order.Groups, t.ID)
		case t.Namespace == "":
			order.Unclearable = fmt.Sprintf("the %s has no name to be found by", t)
		default:
			order.Actors = append(order.Actors, namedActor{t.ID, t.Name, t.Namespace})
		}
	}
	text, err := json.Marshal(order)
	if err != nil {
		return err
	}
	return c.Ray.Submit(ctx, rayjobs.Submission{
		ID: c.JobID, Metadata: map[string]string{ClearsKey: string(c.Run)},
		Entrypoint: fmt.Sprintf(`"$(command -v python || command -v python3)" -c '%s' %s`, clearScript, base64.StdEncoding.EncodeToString(text)),
	})
}
