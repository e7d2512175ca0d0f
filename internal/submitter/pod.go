package submitter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/checkpoint"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/ray"
)

// PollInterval returns how long to wait before asking again about something that has been going
// for age. Ray has no watch for jobs; this keeps the delay a small share of the job's time.
func PollInterval(age time.Duration) time.Duration {
	return min(max(age/20, 100*time.Millisecond), 5*time.Second)
}

// OpenStore returns the store of a job's artifacts, with the pod's Scratch and Note.
type OpenStore func(*artifact.Set, Surroundings) (Store, error)

// Pod is the work of the submitter pod.
type Pod struct {
	Ray ray.Client
	// SubmissionPath is where the step's record is mounted. The submission is withdrawn from the record when
	// the step ends, and the kubelet then removes the file.
	SubmissionPath string
	// Out gets the job's log, and Notes what the submitter has to say itself.
	Out, Notes io.Writer
	// ReportPath is the container's termination message.
	ReportPath string
	// OpenStore is needed for a job with artifacts. With it, Run fills in the Store and the Scratch of the Surroundings.
	OpenStore OpenStore
	Surroundings
}

// RunInPod is Run with what KubeRay and the kubelet give a submitter's container.
func RunInPod(ctx context.Context, submissionPath string, stdout, stderr io.Writer, openStore OpenStore) error {
	address := os.Getenv("RAY_DASHBOARD_ADDRESS")
	head, _, _ := net.SplitHostPort(address)
	if head == "" || submissionPath == "" {
		return errors.New("submit needs --order, and RAY_DASHBOARD_ADDRESS as KubeRay sets it")
	}
	log := &Output{To: stdout}
	defer log.Drain()
	return Pod{
		Ray:            ray.Client{URL: "http://" + address, Token: os.Getenv("RAY_AUTH_TOKEN")},
		SubmissionPath: submissionPath, Out: log, Notes: stderr, ReportPath: corev1.TerminationMessagePathDefault,
		OpenStore: openStore, Surroundings: Surroundings{Environ: os.Environ(), Node: node.Client{
			URL: "http://" + net.JoinHostPort(head, strconv.Itoa(node.Port)), Token: os.Getenv(node.TokenVariable), Patience: node.Patience,
		}},
	}.Run(ctx)
}

// ExitCode returns the pod's exit code for an error of Run.
func ExitCode(err error) int {
	if _, rejected := errors.AsType[*ray.RejectedError](err); rejected {
		return ExitRejected
	}
	return 1
}

// Run submits the job, copies its log until it ends, and stores its files. A job that fails is no error here, nor is a
// store that does: Kubernetes would start the pod again, and the verdict is read from Ray and from the report.
func (p Pod) Run(ctx context.Context) error {
	submission, err := p.readSubmission()
	if errors.Is(err, fs.ErrNotExist) {
		p.note("the step is over, so nothing is submitted")
		return nil
	} else if err != nil {
		return err
	}
	var set *artifact.Set
	if p.Note, p.Meter = p.note, &(node.Meter{}); submission.Extras != nil {
		set = submission.Extras.Artifacts
	}
	if set.NeedsStore() {
		if p.OpenStore == nil {
			return errors.New("the job has artifacts, which take rayshare-mover")
		}
		if p.Scratch, err = os.MkdirTemp("", "rayshare-"); err != nil {
			return err
		}
		defer os.RemoveAll(p.Scratch) //nolint:errcheck // the volume goes with the pod
		if p.Store, err = p.OpenStore(set, p.Surroundings); err != nil {
			return err
		}
		if extras := submission.Extras; set.Checkpoints != nil && set.Checkpoints.Reference == nil {
			p.Keeper = &checkpoint.Keeper{
				Store: p.Store.Folder(*set.Checkpoints), Node: p.Node, Job: submission.Job.ID, Folder: extras.Folder.Checkpoints,
				Interval: extras.CheckpointInterval,
			}
		}
	}
	job, err := p.follow(ctx, submission)
	var report Report
	switch unsent, isUnsent := errors.AsType[*launchError](err); {
	case isUnsent:
		report = Report{Unsent: true}
		report.Fail(unsent.cause)
	case err != nil, !set.Stores(), job.Metadata[FenceKey] != "":
		return err
	case job.Status.Ended():
		report = p.store(ctx, submission, job)
	default:
		report.Fail(errors.New("the cluster lost the job before its files were fetched"))
	}
	// A pod that is ended half-way leaves the work to the next.
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if report.Problem != "" {
		p.note("%s", report.Problem)
	}
	text, err := report.encode()
	return errors.Join(err, os.WriteFile(p.ReportPath, text, 0o600))
}

// launchError means that the job cannot be given what it takes.
type launchError struct{ cause error }

func (e *launchError) Error() string { return e.cause.Error() }

// follow returns the job once it has ended, or no job if that is lost.
func (p Pod) follow(ctx context.Context, submission Submission) (ray.Job, error) {
	log := NewLog(p.Out)
	defer log.Close()

	var keeping sync.WaitGroup
	defer keeping.Wait()
	keepContext, stopKeeping := context.WithCancel(ctx)
	defer stopKeeping()
	keep := sync.OnceFunc(func() {
		if p.Keeper != nil {
			keeping.Go(func() { p.Keeper.Keep(keepContext, p.Ray, Hide) })
		}
	})

	var prepared, seen, complained bool
	for started := time.Now(); ; {
		job, err := Find(ctx, p.Ray, submission.Job.ID, submission.Session)
		if errors.Is(err, ray.ErrNotFound) && !seen {
			if !prepared {
				if err := p.prepare(ctx, submission); err != nil {
					return job, &launchError{err}
				}
				// That may have taken long enough for the head to restart, so Ray is asked again.
				if prepared, started = true, time.Now(); submission.Extras != nil {
					continue
				}
			}
			err = p.Ray.Submit(ctx, submission.Job)
		}
		var rejected *ray.RejectedError
		switch {
		case err == nil && job.Status.Ended():
			keep()
			p.finish(ctx, log, job)
			keeping.Wait()
			return job, nil
		case err == nil:
			seen, complained = true, false
			keep()
			log.Follow(ctx, p.Ray, job)
		case errors.As(err, &rejected), ray.IsUnauthorized(err), ctx.Err() != nil:
			return job, err
		case errors.Is(err, ErrSessionChanged), errors.Is(err, ray.ErrNotFound), p.withdrawn():
			p.note("the job is lost: %v", err)
			return ray.Job{}, nil
		case !complained:
			complained = true
			p.note("Ray does not answer, still trying: %v", err)
		}
		select {
		case <-ctx.Done():
			return job, ctx.Err()
		case <-time.After(wait.Jitter(PollInterval(time.Since(started)), 0.1)):
		}
	}
}

func (p Pod) prepare(ctx context.Context, submission Submission) error {
	if submission.Extras != nil && submission.Version < ExtrasVersion {
		return errors.New("an earlier rayshare drives this step, and this one cannot give its job files or variables; upgrade that program, " +
			"and run the step again")
	}
	return submission.Prepare(ctx, p.Surroundings)
}

func (p Pod) finish(ctx context.Context, log *Log, job ray.Job) {
	if err := log.Finish(ctx, p.Ray, job); err != nil {
		p.note("%v", err)
	}
	if job.DriverNode == "" {
		p.note("the job is %s, and its driver never started: %s", job.Status, job.Message)
	}
}

func (p Pod) readSubmission() (Submission, error) {
	var submission Submission
	text, err := os.ReadFile(p.SubmissionPath)
	if err != nil {
		return submission, err
	}
	if err := json.Unmarshal(text, &submission); err != nil {
		return submission, fmt.Errorf("reading %s: %w", p.SubmissionPath, err)
	}
	if submission.Version < SubmissionVersion || submission.Version > ExtrasVersion {
		return submission, fmt.Errorf("%s has format version %d, and this submitter reads up to %d: use one rayshare image throughout",
			p.SubmissionPath, submission.Version, ExtrasVersion)
	}
	return submission, nil
}

func (p Pod) withdrawn() bool {
	_, err := os.Stat(p.SubmissionPath)
	return errors.Is(err, fs.ErrNotExist)
}

func (p Pod) note(format string, args ...any) {
	_, _ = fmt.Fprintf(p.Notes, "rayshare: "+format+"\n", args...)
}
