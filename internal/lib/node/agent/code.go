package agent

import (
	"context"
	"net/http"
	"strings"

	"github.com/rayshare/rayshare/internal/lib/node"
	"github.com/rayshare/rayshare/internal/lib/node/codestore"
)

// maxIdleCode is what Ray itself keeps of environments that no job uses.
const maxIdleCode = 10 << 30

// Wish is what Ray's plugin is about to set up.
type Wish struct {
	codestore.Part
	// Image is Ray's working directory, if the job's own code comes from the node agent.
	Image string `json:"image,omitempty"`
}

// Grant says where. Code is the job's folder, if the part refers to that.
type Grant struct {
	Folder string `json:"folder"`
	Code   string `json:"code,omitempty"`
}

// Lease returns the folder for a download or an installation.
func (a *Agent) Lease(ctx context.Context, wish Wish) (grant Grant, err error) {
	if wish.Lease == "" || !validID.MatchString(wish.Job) {
		return grant, node.Refuse(http.StatusBadRequest, "a lease needs a name and a job")
	}
	if wish.Image != "" && strings.Contains(string(wish.Value), codestore.CodeVariable) {
		outfit, err := a.Enter(ctx, Entry{Hook: wish.Hook, Here: wish.Image})
		if err != nil {
			return grant, err
		}
		if grant.Code = outfit.Folder; wish.Variables == nil {
			wish.Variables = map[string]string{}
		}
		wish.Variables[codestore.CodeVariable] = grant.Code
	}
	a.prepareForJobs()
	a.tracker.BeginSetUp(wish.Run, wish.Lease)
	grant.Folder, err = a.code.Lease(wish.Part)
	return grant, a.disk.explain(err)
}

func (a *Agent) trimCode() {
	a.code.Trim(func(idle int64) bool { return idle > maxIdleCode || a.disk.crowdedBy(idle) })
}
