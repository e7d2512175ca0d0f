package jobdir

import (
	"context"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"fmt"

	"github.com/rayshare/rayshare/internal/lib/rayjobs"
)

// These are in the metadata of the short jobs that work on another job's folder, and hold that one's ID.
const (
	PacksKey   = "rayshare.dev/packs"
	RemovesKey = "rayshare.dev/removes"
)

// The scripts are entrypoints, so their comments are here. They must have no '.
var (
	// packScript writes paths as one tar file in parts, which it links into Ray's log folder. The index comes last. It then
	// stays for as long as a slow reader would take, or an autoscaler could remove the node as idle.
	//go:embed pack.py
	packScript string
	// removeScript clears each node. It leaves a folder that a process still holds after a while, such as a detached actor.
	//go:embed remove.py
	removeScript string
)

// Folder is the folder of a job that has ended, on each node that ran a process of it.
type Folder struct {
	Ray   rayjobs.Client
	JobID string
	// Session is the Ray session that has the job, and LogFolder where Ray's logs are on its nodes.
	Session, LogFolder string
}

// scriptOrder is the argument of both scripts.
type scriptOrder struct {
	Job         string   `json:"job"`
	Logs        string   `json:"logs"`
	Paths       []string `json:"paths,omitempty"`
	PartSize    int      `json:"partSize,omitempty"`
	SlowestRate int      `json:"slowestRate,omitempty"`
	// Whole also packs what was in the folder from the start.
	Whole bool `json:"whole"`
	Keep  bool `json:"keep"`
}

func (f Folder) entrypoint(flags, script string, order scriptOrder) string {
	order.Job, order.Logs = f.JobID, f.LogFolder
	text, _ := json.Marshal(order) //nolint:errchkjson // it has only text and numbers
	return fmt.Sprintf(`"$(command -v python || command -v python3)" %s '%s' %s`, flags, script, base64.StdEncoding.EncodeToString(text))
}

// Remove starts to clear the job's files and variables off all nodes, and does not wait. With keep, the folder itself stays.
func (f Folder) Remove(ctx context.Context, keep bool) error {
	return f.Ray.Submit(ctx, rayjobs.Submission{
		ID: f.JobID + "-remove", Entrypoint: f.entrypoint("-c", removeScript, scriptOrder{Keep: keep}), Metadata: map[string]string{RemovesKey: f.JobID},
	})
}
