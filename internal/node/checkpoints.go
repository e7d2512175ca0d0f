package node

import (
	"bytes"
	"context"
	"encoding/json"
	"io/fs"
	"net/http"
	"time"
)

// Saving says how things stand with a job's checkpoints.
type Saving struct {
	// Active is set until all is saved that will be.
	Active bool `json:"active,omitempty"`
	// Trouble says what holds the saving up.
	Trouble string `json:"trouble,omitempty"`
}

// File is an entry of a job's checkpoints. Its name and its link are bytes, since they need not be text.
type File struct {
	Name     []byte      `json:"name"`
	Mode     fs.FileMode `json:"mode"`
	Size     int64       `json:"size,omitempty"`
	Modified int64       `json:"modified,omitempty"`
	Link     []byte      `json:"link,omitempty"`
	// Open is set for one that the job keeps open while it goes on with others, as it does a log.
	Open bool `json:"open,omitempty"`
	// Pack names where it is saved.
	Pack string `json:"pack,omitempty"`
}

// SnapshotWish asks for a job's checkpoints at a moment when none is being written.
type SnapshotWish struct {
	// Known is the Digest of a snapshot that is not wanted again.
	Known string `json:"known,omitempty"`
	// Patience is how long a change may wait for the folder to be quiet.
	Patience time.Duration `json:"patience"`
	// Ended is set once the job has, and Killed if that may have been in the middle of a write.
	Ended  bool `json:"ended,omitempty"`
	Killed bool `json:"killed,omitempty"`
}

// Snapshot is a state of a job's checkpoints. Without a Digest, there is no new one.
type Snapshot struct {
	Digest string `json:"digest,omitempty"`
	Files  []File `json:"files,omitempty"`
	// Unfinished names a file that holds a new one up.
	Unfinished string `json:"unfinished,omitempty"`
}

// Cut asks for a pack with some files of a snapshot.
type Cut struct {
	Digest string   `json:"digest"`
	Names  [][]byte `json:"names"`
}

// Snapshot waits for one for up to LongPoll.
func (c Client) Snapshot(ctx context.Context, job string, wish SnapshotWish) (snapshot Snapshot, err error) {
	err = c.Call(ctx, http.MethodPost, "/jobs/"+job+"/snapshot", wish, &snapshot)
	return snapshot, err
}

// Cut has the head copy files of a snapshot, and keep them until the job's next cut. The pack has no name if the folder has changed.
func (c Client) Cut(ctx context.Context, job string, cut Cut) (pack Input, err error) {
	body, err := json.Marshal(cut)
	if err != nil {
		return pack, err
	}
	// The copy may have any size.
	err = c.try(ctx, http.MethodPost, "/jobs/"+job+"/cut", "", bytes.NewReader(body), func(response *http.Response) error {
		return json.NewDecoder(response.Body).Decode(&pack)
	})
	return pack, err
}

// TellSaving is the sign of life of whoever saves a job's checkpoints.
func (c Client) TellSaving(ctx context.Context, job string, saving Saving) error {
	return c.Call(ctx, http.MethodPut, "/jobs/"+job+"/saving", saving, nil)
}

// TellWriting names the files of a job's checkpoints that are unfinished on a node.
func (c Client) TellWriting(ctx context.Context, job, node string, names [][]byte) error {
	return c.Call(ctx, http.MethodPut, "/jobs/"+job+"/nodes/"+node+"/writing", names, nil)
}

// TellStopping says that a job is about to get SIGTERM, which may break off what it is writing.
func (c Client) TellStopping(ctx context.Context, job string) error {
	return c.Call(ctx, http.MethodPost, "/jobs/"+job+"/stopping", nil, nil)
}
