package jobdir

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/unpack"
)

const (
	// partSize gets through in the 300 seconds after which Ray cuts a transfer off, on all but the slowest line.
	partSize    = 32 << 20
	partTimeout = 5 * time.Minute
	// slowestRate is the bytes a second for which the driver's node is held.
	slowestRate = 4 << 20
	maxIndex    = 8 << 20
	// startTimeout is how long the packing job may be pending. It is for ever if its node has gone.
	startTimeout = 5 * time.Minute
)

// FaultTimeout is how long Fetch goes on trying while Ray fails it.
var FaultTimeout = time.Minute

// index is what packScript has written.
type index struct {
	// Parts has the SHA-256 of each.
	Parts   []string `json:"parts"`
	Missing []int    `json:"missing"`
}

// fetchFrom copies paths from the job's folder on one node into an empty local one, each under its number. It returns the numbers that it has.
func (f Folder) fetchFrom(ctx context.Context, node source, paths []string, into string) ([]int, error) {
	packed, err := f.pack(ctx, node, paths)
	if err != nil {
		return nil, err
	}
	archive, sink := io.Pipe()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		err := f.copyParts(ctx, node.ID, packed.Parts, filepath.Join(into, "part"), sink)
		sink.CloseWithError(err)
		return err
	})
	group.Go(func() error {
		err := unpack.Tar(archive, into, math.MaxInt64)
		if err == nil {
			// The padding after the archive's end.
			_, err = io.Copy(io.Discard, archive)
		}
		return errors.Join(err, archive.CloseWithError(err))
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var found []int
	for i := range paths {
		if slices.Contains(packed.Missing, i) {
			continue
		}
		// A link here would have the caller read this machine's files.
		if info, err := os.Lstat(filepath.Join(into, strconv.Itoa(i))); err != nil || !info.IsDir() && !info.Mode().IsRegular() {
			return nil, fmt.Errorf("%s arrived as neither a file nor a folder", paths[i])
		}
		found = append(found, i)
	}
	return found, nil
}

// pack has the paths packed on a node. An earlier caller's work is taken over.
func (f Folder) pack(ctx context.Context, node source, paths []string) (packed index, err error) {
	packer := rayjobs.Submission{
		ID: f.JobID + "-pack", Metadata: map[string]string{PacksKey: f.JobID}, Resources: map[string]float64{"node:" + node.Address: 0.001},
		// Without -I, a file in the image's working directory could stand in for one of Python's modules.
		Entrypoint: f.entrypoint("-ISc", packScript, scriptOrder{Paths: paths, PartSize: partSize, SlowestRate: slowestRate, Whole: node.ranDriver}),
	}
	if !node.ranDriver {
		packer.ID += fmt.Sprintf("-%.8s", node.ID)
	}
	for began := time.Now(); ; {
		var state rayjobs.Job
		var text []byte
		if err := f.persist(ctx, func() (err error) {
			if state, err = f.Ray.Job(ctx, packer.ID); errors.Is(err, rayjobs.ErrNotFound) {
				if err = f.checkSession(ctx); err == nil {
					err = f.Ray.Submit(ctx, packer)
				}
				return err
			} else if err != nil {
				return err
			}
			if text, err = f.Ray.ReadFile(ctx, rayjobs.Job{ID: packer.ID, DriverNode: node.ID}, f.JobID+"-files.json", maxIndex); errors.Is(err, rayjobs.ErrNoFile) {
				return nil
			}
			return err
		}); err != nil {
			return packed, err
		}
		switch {
		case len(text) > 0:
			return packed, json.Unmarshal(text, &packed)
		case state.Status.Ended():
			lines := strings.Split(strings.TrimSpace(state.Message), "\n")
			return packed, fmt.Errorf("job %s, which packs them on node %s, is %s: %.500s", packer.ID, node.Address, state.Status, lines[len(lines)-1])
		case state.Status == rayjobs.Pending && time.Since(began) > startTimeout:
			return packed, fmt.Errorf("job %s, which packs them, did not start on node %s", packer.ID, node.Address)
		}
		if err := pause(ctx, min(100*time.Millisecond+time.Since(began)/20, 2*time.Second)); err != nil {
			return packed, err
		}
	}
}

// copyParts passes each part on only once its hash is right. Ray gives no length, so a part that is cut short looks like any other.
func (f Folder) copyParts(ctx context.Context, node string, hashes []string, scratch string, out io.Writer) error {
	part, err := os.Create(scratch)
	if err != nil {
		return err
	}
	defer part.Close() //nolint:errcheck // what it holds has been read back
	for i, want := range hashes {
		var size int64
		if err := f.persist(ctx, func() error {
			ctx, cancel := context.WithTimeout(ctx, partTimeout)
			defer cancel()
			body, err := f.Ray.OpenFile(ctx, node, fmt.Sprintf("%s-files/%d", f.JobID, i), rayjobs.WholeFile)
			if err != nil {
				return err
			}
			defer body.Close()
			hash := sha256.New()
			if size, err = io.Copy(io.MultiWriter(io.NewOffsetWriter(part, 0), hash), body); err == nil && hex.EncodeToString(hash.Sum(nil)) != want {
				return fmt.Errorf("part %d of %d arrived cut short or damaged", i+1, len(hashes))
			}
			return err
		}); err != nil {
			return err
		}
		if _, err := io.Copy(out, io.NewSectionReader(part, 0, size)); err != nil {
			return err
		}
	}
	return nil
}

var errNewSession = errors.New("the cluster's head has restarted")

func (f Folder) checkSession(ctx context.Context) error {
	session, err := f.Ray.Session(ctx)
	if err == nil && session != f.Session {
		return errNewSession
	}
	return err
}

// persist repeats try until it succeeds, has failed for FaultTimeout, or cannot succeed any more.
func (f Folder) persist(ctx context.Context, try func() error) error {
	err := try()
	for since := time.Now(); err != nil; err = try() {
		if errors.Is(f.checkSession(ctx), errNewSession) {
			return errNewSession
		}
		if time.Since(since) >= FaultTimeout || pause(ctx, FaultTimeout/60) != nil {
			return err
		}
	}
	return nil
}

func pause(ctx context.Context, duration time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(duration):
		return nil
	}
}
