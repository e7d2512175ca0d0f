package checkpoint

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/node/agent"
	"github.com/rayshare/rayshare/internal/ray"
	"github.com/rayshare/rayshare/internal/ray/raytest"
)

// store counts what it is sent, and can be down.
type store struct {
	Folder
	down atomic.Bool
	sent atomic.Int64
}

func (s *store) Put(ctx context.Context, name string, size int64, contents io.Reader) error {
	if s.down.Load() {
		return errors.New("connection refused")
	}
	s.sent.Add(size)
	return s.Folder.Put(ctx, name, size, contents)
}

// attempt is a job on a cluster of its own, with a real node agent.
type attempt struct {
	*testing.T
	ray    *raytest.Ray
	store  *store
	folder string
	// lose ends the saving without warning, and await waits for its end.
	lose, await func()
}

func begin(t *testing.T, s *store) *attempt {
	a := &attempt{T: t, ray: raytest.Start(t), store: s}
	keeper := &Keeper{Store: s, Node: a.ray.NodeAgent(), Job: "job", Folder: "ckpt", Interval: time.Second}
	input, _, err := keeper.Restore(t.Context(), &node.Meter{})
	require.NoError(t, err)
	require.NoError(t, keeper.Node.Register(t.Context(), "job", node.Job{Inputs: []node.Input{input}, Checkpoints: "ckpt"}))
	require.NoError(t, a.ray.Client().Submit(t.Context(), ray.Submission{ID: "job", Entrypoint: "train"}))
	outfit, err := a.ray.Head.Enter(t.Context(), agent.Entry{Hook: node.Hook{Job: "job"}, Process: os.Getpid()})
	require.NoError(t, err)
	a.ray.Run("job", "")
	ctx, cancel := context.WithCancel(t.Context())
	var keeping sync.WaitGroup
	keeping.Go(func() { keeper.Keep(ctx, a.ray.Client(), error.Error) })
	a.folder, a.await, a.lose = filepath.Join(outfit.Folder, "ckpt"), keeping.Wait, func() { cancel(); keeping.Wait() }
	t.Cleanup(a.lose)
	return a
}

func first(t *testing.T) *attempt {
	t.Parallel()
	return begin(t, &store{Folder: Folder(t.TempDir())})
}

// retry returns what the next attempt finds.
func (a *attempt) retry() map[string]string {
	a.lose()
	found, folder := map[string]string{}, os.DirFS(begin(a.T, a.store).folder)
	require.NoError(a, fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := fs.ReadFile(folder, name)
		found[name] = string(text)
		return err
	}))
	return found
}

func (a *attempt) write(name, text string) {
	require.NoError(a, os.MkdirAll(filepath.Dir(filepath.Join(a.folder, name)), 0o750))
	require.NoError(a, os.WriteFile(filepath.Join(a.folder, name), []byte(text), 0o600))
}

// saving waits until a change has been saved.
func (a *attempt) saving(change func()) {
	state := func() string {
		text, _ := os.ReadFile(filepath.Join(string(a.store.Folder), manifestName))
		return string(text)
	}
	before := state()
	change()
	require.Eventually(a, func() bool { return state() != before }, time.Minute, 10*time.Millisecond)
}

func (a *attempt) awaitTrouble(text string) {
	require.EventuallyWithT(a, func(c *assert.CollectT) {
		status, err := a.ray.NodeAgent().Status(a.Context(), "job")
		require.NoError(c, err)
		assert.Contains(c, status.Saving.Trouble, text)
	}, time.Minute, 20*time.Millisecond)
}

// beginWriting returns a process that has written half of a file, and waits.
func (a *attempt) beginWriting(name string) *exec.Cmd {
	writer := exec.CommandContext(a.Context(), "sh", "-c", `exec 3>"$0"; printf half >&3; exec sleep 600`, filepath.Join(a.folder, name))
	require.NoError(a, writer.Start())
	return writer
}

func TestRetryNeverFindsHalfAFileOrHalfACheckpoint(t *testing.T) {
	for _, killed := range []bool{false, true} {
		t.Run(map[bool]string{false: "the head is lost", true: "the job is killed"}[killed], func(t *testing.T) {
			a := first(t)
			a.saving(func() { a.write("optimizer.bin", "first"); a.write("model.bin", "first") })
			a.write("optimizer.bin", "second")
			writer := a.beginWriting("model.bin")
			if a.awaitTrouble(`"model.bin" may be half written`); !killed {
				a.lose()
			}
			require.NoError(t, writer.Process.Kill())
			require.Error(t, writer.Wait())
			a.ray.Exit("job", -9)
			a.await()
			assert.Equal(t, map[string]string{"optimizer.bin": "first", "model.bin": "first"}, a.retry())
		})
	}
}

func TestRetryFindsOnlyWhatTheJobHasKeptAndEachFileIsSentOnce(t *testing.T) {
	a, large := first(t), strings.Repeat("x", 1<<20)
	a.saving(func() { a.write("1/model", large) })
	a.saving(func() { a.write("2/model", large) })
	a.saving(func() {
		a.write("3/model", "last")
		require.NoError(t, os.RemoveAll(filepath.Join(a.folder, "1")))
	})
	assert.Less(t, a.store.sent.Load(), int64(2<<20+64<<10))
	assert.Equal(t, map[string]string{"2/model": large, "3/model": "last"}, a.retry())
}

func TestSavingCatchesUpAfterAnOutageOfTheStore(t *testing.T) {
	a := first(t)
	a.store.down.Store(true)
	a.write("model", "first")
	a.awaitTrouble("connection refused")
	a.saving(func() { a.store.down.Store(false) })
	assert.Equal(t, map[string]string{"model": "first"}, a.retry())
}

func TestLastCheckpointOfAFailedJobIsSaved(t *testing.T) {
	a := first(t)
	a.write("model", "last")
	a.ray.Exit("job", 1)
	a.await()
	assert.Equal(t, map[string]string{"model": "last"}, a.retry())
}

func TestStoredCheckpointsOpenWhole(t *testing.T) {
	a := first(t)
	a.lose()
	require.NoError(t, os.CopyFS(string(a.store.Folder), os.DirFS("testdata/v1")))
	assert.Equal(t, map[string]string{"1/model": "weights", "latest": "weights"}, a.retry())
}
