// Package agent is the node agent. It runs in Ray's container as the parent of Ray, and gives each job a folder and
// variables of its own. If it dies the container ends, so it keeps its state in memory, and no variable reaches a disk.
//
// It writes these paths, and empties JOBS when it starts:
//
//	PROGRAM/                          by Install: itself, and the files of the folder "installed"
//	PROGRAM/socket                    where a starting process of a job asks for its folder
//	JOBS/packs/PACK                   the cache of inputs, read-only; and UPLOAD.part, while one arrives on a worker
//	JOBS/code/NAME                    a download, a Python environment or the installers' cache, which Ray's plugin sets up
//	JOBS/jobs/JOB/work                the job's folder; work-NAME is that of a task with a working_dir of its own
//	JOBS/jobs/JOB/tmp                 its $TMPDIR
//	JOBS/jobs/JOB/modules             its local py_modules
//	JOBS/jobs/JOB/arriving-*          other nodes' changes, until they are whole
//	JOBS/jobs/JOB/hub                 on the head: its outputs, if it has begun on another node
//	JOBS/jobs/JOB/uploads/UPLOAD      on the head: a pack that is arriving
//	SHARED/JOB/work                   its folder, if the cluster has a shared volume
//
// On the socket it serves POST /enter, /lease, /complete, /return, /announced and /jobs/JOB/{announce,trace,hooked,sync}.
// The head's also serves these routes on node.Port, under node.Prefix, to whoever has the token. Workers listen on no port.
//
//	POST /survey                      remove what ended runs have left, and say what remains
//	POST /nodes/NODE                  a worker's part in the last survey; the answer is its next
//	POST /runs/RUN/traces             something that a run is about to make
//	POST /jobs/JOB/admit              may it start?
//	PUT  /jobs/JOB                    register it
//	PUT  /jobs/JOB/passed             give it further variables
//	GET  /jobs/JOB/variables          those for installing its packages
//	GET  /jobs/JOB                    its status
//	PUT  /jobs/JOB/progress           say how far a transfer has come
//	POST /jobs/JOB/packs/PACK         keep a pack for it, or claim the sending of that
//	PUT  /jobs/JOB/uploads/UPLOAD     one part of an upload
//	PUT  /jobs/JOB/packs/PACK         make an upload that pack
//	GET  /packs/PACK                  one part of a pack
//	POST /jobs/JOB/nodes/NODE         a node's report; the answer has the job
//	GET  /jobs/JOB/nodes/NODE         wait for the job's next phase
//	PUT  /jobs/JOB/nodes/NODE/packages those that it is about to install there
//	GET  /nodes/NODE/packages         wait for the next that another node has begun to install
//	PUT  /jobs/JOB/nodes/NODE/changes apply a node's changes to its outputs
//	GET  /jobs/JOB/nodes/NODE/changes those of the other nodes
//	GET  /jobs/JOB/copied             wait until all nodes have its changes
//	POST /jobs/JOB/loans              count more CPUs until its step is over
//	PUT  /jobs/JOB/nodes/NODE/writing the unfinished files of its checkpoints there
//	POST /jobs/JOB/snapshot           wait until its checkpoints are whole, and list them
//	POST /jobs/JOB/cut                copy some of those into a pack
//	PUT  /jobs/JOB/saving             say how their saving goes
//	POST /jobs/JOB/stopping           it is about to get SIGTERM
//	POST /jobs/JOB/seal               take the nodes' last changes, and list its outputs
//	GET  /jobs/JOB/outputs/NUMBER     one part of an output's pack
//	POST /jobs/JOB/dismiss            its step is over
package agent

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/codestore"
	"github.com/rayshare/rayshare/internal/node/head"
	"github.com/rayshare/rayshare/internal/node/leftovers"
	"github.com/rayshare/rayshare/internal/node/proc"
	"github.com/rayshare/rayshare/internal/node/replica"
	"github.com/rayshare/rayshare/internal/node/serve"
	"github.com/rayshare/rayshare/internal/node/storage"
	"github.com/rayshare/rayshare/internal/ray"
)

// Config is a node agent's place in the world.
type Config struct {
	// Folder is JOBS, and Limit the bytes that it may hold, or 0.
	Folder string
	Limit  int64
	// Shared is SHARED, a volume that all nodes have, or "".
	Shared string
	// Evicts is set if Folder is on the disk that the kubelet watches.
	Evicts bool
	// Volumes are where volumes are mounted that outlast the pod.
	Volumes []string
	// Pod names this node to people.
	Pod string
	// Head reaches the head's agent, also from the head itself. Its token is the one that the head asks for.
	Head node.Client
	// Ray is set on the head.
	Ray *ray.Client
	// Root is the top of the files in which runs' leftovers are looked for, if any.
	Root string
	// Raylet is set unless the agent is to find it among its descendants, all of which are then Ray's or jobs'.
	Raylet *proc.Raylet
	// Memory, if set, returns what the node has in use, and its limit.
	Memory func() (used, limit int64)
	// Tick is how often it looks for changes and for room. Default: a second.
	Tick time.Duration
	// Silence is how long a node may give no sign of life before it counts as gone. Default: four long polls.
	Silence time.Duration
	Log     *slog.Logger
}

// Agent is a running node agent.
type Agent struct {
	Config
	store    *storage.Storage
	ctx      context.Context
	id       string
	fetching *semaphore.Weighted
	code     *codestore.Store
	tracker  *leftovers.Tracker
	// raylet returns once Ray has started.
	raylet    func() proc.Raylet
	attending sync.Once
	// head is nil on a worker.
	head *head.Head
	// work has all that runs in the background.
	work sync.WaitGroup

	mu   sync.Mutex
	jobs map[string]*localJob
	// used is set if there has been a job since memory was last returned, and leaving once Ray has ended.
	used, leaving bool
}

// Start returns an agent that works until ctx ends.
func Start(ctx context.Context, config Config) (*Agent, error) {
	config.Tick, config.Silence = cmp.Or(config.Tick, time.Second), cmp.Or(config.Silence, 4*node.LongPoll)
	config.Log = cmp.Or(config.Log, slog.Default())
	a := &Agent{Config: config, ctx: ctx, id: rand.Text(), fetching: semaphore.NewWeighted(1), jobs: map[string]*localJob{}}
	lock, err := a.takeFolder()
	if err != nil {
		return nil, err
	}
	a.store = &storage.Storage{Disk: &storage.Disk{Folder: a.Folder, Limit: a.Limit, Evicts: a.Evicts, Pod: a.Pod}, Shared: a.Shared}
	a.store.Cache = storage.NewCache(filepath.Join(a.Folder, "packs"), a.store.Disk)
	if a.store.Watcher, err = replica.NewWatcher(); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	a.code, a.tracker = &codestore.Store{Folder: filepath.Join(a.Folder, "code")}, &leftovers.Tracker{Root: a.Root, Alone: a.Raylet == nil}
	if a.raylet = func() proc.Raylet { return *a.Raylet }; a.Raylet == nil {
		a.raylet = sync.OnceValue(a.awaitRaylet)
		a.work.Go(a.dropOldLogs)
	}
	a.work.Go(a.listFiles)
	if a.Ray != nil {
		a.head = head.Start(ctx, head.Node{
			Storage: a.store, ID: a.id, Token: a.Head.Token, Ray: a.Ray, GCS: func() string { return a.raylet().GCS }, Obey: a.obey,
			Memory: a.Memory, Tick: a.Tick, Silence: a.Silence, Work: &a.work,
		})
	}
	a.work.Go(func() {
		defer lock.Close() //nolint:errcheck // it was only locked
		for serve.Pause(ctx, a.Tick, nil) {
			a.store.Cache.Trim()
			a.store.Watcher.Drain()
			a.trimCode()
		}
	})
	a.work.Go(func() {
		for serve.Pause(ctx, a.Tick/2, nil) {
			if memory := a.tracker.Tick(); a.head != nil {
				a.head.Queue.Watch(memory)
			}
		}
	})
	return a, nil
}

// takeFolder clears away what an earlier container of the pod has left.
func (a *Agent) takeFolder() (*os.File, error) {
	lock, err := os.Open(a.Folder)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, errors.Join(fmt.Errorf("another pod uses %s; the volume %s must be each pod's own, "+
			"such as an emptyDir or an ephemeral one", a.Folder, node.JobsVolume), lock.Close())
	}
	for _, name := range []string{"jobs", "packs", "code"} {
		folder := filepath.Join(a.Folder, name)
		if err := cmp.Or(files.Remove(folder), os.Mkdir(folder, 0o750)); err != nil {
			return nil, errors.Join(err, lock.Close())
		}
	}
	if a.Ray != nil && a.Shared != "" {
		// The volume may hold what its file system has put there.
		earlier, _ := filepath.Glob(filepath.Join(a.Shared, "rayshare-*"))
		for _, folder := range earlier {
			// What stays goes with the cluster.
			_ = files.Remove(folder)
		}
	}
	return lock, nil
}

// Handler serves the head's routes. It is nil on a worker.
func (a *Agent) Handler() http.Handler {
	if a.head == nil {
		return nil
	}
	return a.head.Handler()
}

// Wait returns once the agent has stopped.
func (a *Agent) Wait() {
	a.work.Wait()
	_ = a.store.Watcher.Close()
}
