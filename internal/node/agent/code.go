package agent

import (
	"context"
	"maps"
	"net/http"
	"strings"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/codestore"
	"github.com/rayshare/rayshare/internal/node/serve"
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
	codestore.Place
	Code string `json:"code,omitempty"`
	// Variables are the step's own, for pip and uv. They may be Secrets.
	Variables map[string]string `json:"variables,omitempty"`
}

// Lease returns the folder for a download or an installation.
func (a *Agent) Lease(ctx context.Context, wish Wish) (grant Grant, err error) {
	if wish.Lease == "" || !serve.ValidID.MatchString(wish.Job) {
		return grant, node.Refuse(http.StatusBadRequest, "a lease needs a name and a job")
	}
	given := map[string]string{}
	maps.Copy(given, wish.Variables)
	if wish.Variables = given; !wish.Plain && !wish.Downloads() {
		own, err := a.Head.Variables(ctx, wish.Job)
		if err != nil {
			return grant, err
		}
		grant.Variables = map[string]string{}
		for name, value := range own {
			grant.Variables[name], wish.Variables[name] = string(value), string(value)
			wish.Private = append(wish.Private, name)
		}
	}
	if wish.Image != "" && strings.Contains(string(wish.Value), codestore.CodeVariable) {
		outfit, err := a.Enter(ctx, Entry{Hook: wish.Hook, Here: wish.Image})
		if err != nil {
			return grant, err
		}
		grant.Code, wish.Variables[codestore.CodeVariable] = outfit.Folder, outfit.Folder
	}
	a.prepareForJobs()
	if !wish.Ahead {
		a.tracker.BeginSetUp(wish.Run, wish.Lease)
	}
	grant.Place, err = a.code.Lease(wish.Part)
	return grant, a.store.Explain(err)
}

func (a *Agent) trimCode() {
	a.code.Trim(func(idle int64) bool { return idle > maxIdleCode || a.store.CrowdedBy(idle) })
}
