package job

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rayshare/rayshare/executor/internal/result"
	"github.com/rayshare/rayshare/internal/lib/bundle"
	"github.com/rayshare/rayshare/internal/lib/jobdir"
	"github.com/rayshare/rayshare/internal/lib/rayjobs"
	"github.com/rayshare/rayshare/internal/lib/submitter"
	"github.com/rayshare/rayshare/internal/lib/unpack"
	"github.com/rayshare/rayshare/sharing"
)

// fetch brings a step's files.outputs back in the background, since that may take longer than an advance.
type fetch struct {
	cancel context.CancelFunc
	done   chan struct{}
	report submitter.Report
}

func (f *fetch) stop() {
	f.cancel()
	<-f.done
}

// bringBack is Store for a step whose own process takes the files.
func (m *Manager) bringBack(ctx context.Context, a *Attempt) error {
	if a.fetch == nil {
		if a.Log == nil {
			return result.WaitFor("rayshare run to fetch the files of job %s", a.ObjectName())
		}
		found, err := m.Find(ctx, a)
		if result.Is[*result.End](err) || errors.Is(err, sharing.ErrGone) || a.Unreachable.Lasted(jobdir.FaultTimeout) {
			return m.closeStored(ctx, a, submitter.Report{Problem: fmt.Sprintf("its files could not be fetched: %v", err)})
		} else if err != nil {
			return err
		}
		folder, err := m.folderOf(ctx, a)
		if err != nil {
			return err
		}
		fetching, cancel := context.WithCancel(context.WithoutCancel(ctx))
		f, paths := &fetch{cancel: cancel, done: make(chan struct{})}, a.Step.Files.Outputs
		a.fetch = f
		go func() {
			defer close(f.done)
			f.report = fetchHere(fetching, folder, found, paths)
		}()
	}
	select {
	case <-a.fetch.done:
		return m.closeStored(ctx, a, a.fetch.report)
	default:
		return result.Poll(a.Storing.At, "fetching the files of job %s", a.ObjectName())
	}
}

// fetchHere puts paths into the working directory, and none of them before all have arrived whole.
func fetchHere(ctx context.Context, folder jobdir.Folder, job rayjobs.Job, paths []string) (report submitter.Report) {
	here, err := os.OpenRoot(".")
	if err != nil {
		report.Fail(err)
		return report
	}
	defer here.Close() //nolint:errcheck // it has nothing to flush
	scratch, err := os.MkdirTemp(".", bundle.ScratchPattern)
	defer os.RemoveAll(scratch) //nolint:errcheck // what is left has a name that says whose it is
	var fetched []string
	if err == nil {
		fetched, err = folder.Fetch(ctx, job, paths, scratch)
	}
	if err != nil {
		report.Fail(fmt.Errorf("its files could not be fetched: %w", err))
		return report
	}
	report.Outputs = slices.Repeat([]submitter.Outcome{submitter.Missing}, len(paths))
	var problems []error
	for i, location := range fetched {
		if location == "" {
			continue
		}
		report.Outputs[i] = submitter.Stored
		if err := place(here, location, path.Clean(paths[i])); err != nil {
			report.Outputs[i], report.Invalid = submitter.NotStored, true
			problems = append(problems, fmt.Errorf("%s was not brought back: %s", paths[i], strings.ReplaceAll(err.Error(), filepath.Clean(location), paths[i])))
		}
	}
	report.Fail(errors.Join(problems...))
	return report
}

// place refuses a link that leads out, through which a later step would write anywhere.
func place(here *os.Root, fetched, name string) error {
	if info, err := os.Stat(fetched); err == nil && info.IsDir() {
		if err := unpack.CheckLinks(fetched); err != nil {
			return err
		}
	}
	return unpack.Move(here, filepath.Clean(fetched), name)
}
