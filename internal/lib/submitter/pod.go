package submitter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/rayshare/rayshare/internal/lib/rayjobs"
)

// PollInterval returns how long to wait before asking again about something that has been going
// for age. Ray has no watch for jobs; this keeps the delay a small share of the job's time.
func PollInterval(age time.Duration) time.Duration {
	return min(max(age/20, 100*time.Millisecond), 5*time.Second)
}

// Pod is the work of the submitter pod.
type Pod struct {
	Ray rayjobs.Client
	// SubmissionPath is where the step's record is mounted. The submission is withdrawn from the record when
	// the step ends, and the kubelet then removes the file.
	SubmissionPath string
	// Out gets the job's log, and Notes what the submitter has to say itself.
	Out, Notes io.Writer
}

// Run submits the job and copies its log until it ends. A job that fails is no error here:
// Kubernetes would start the pod again, and the verdict is read from Ray.
func (p Pod) Run(ctx context.Context) error {
	submission, err := p.readSubmission()
	if errors.Is(err, fs.ErrNotExist) {
		p.note("the step is over, so nothing is submitted")
		return nil
	} else if err != nil {
		return err
	}
	log := NewLog(p.Out)
	defer log.Close()

	var seen, complained bool
	for started := time.Now(); ; {
		job, err := Find(ctx, p.Ray, submission.Job.ID, submission.Session)
		if errors.Is(err, rayjobs.ErrNotFound) && !seen {
			err = p.Ray.Submit(ctx, submission.Job)
		}
		var rejected *rayjobs.RejectedError
		switch {
		case err == nil && job.Status.Ended():
			p.finish(ctx, log, job)
			return nil
		case err == nil:
			seen, complained = true, false
			log.Follow(ctx, p.Ray, job)
		case errors.As(err, &rejected), rayjobs.IsUnauthorized(err), ctx.Err() != nil:
			return err
		case errors.Is(err, ErrSessionChanged), errors.Is(err, rayjobs.ErrNotFound), p.withdrawn():
			p.note("the job is lost: %v", err)
			return nil
		case !complained:
			complained = true
			p.note("Ray does not answer, still trying: %v", err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(wait.Jitter(PollInterval(time.Since(started)), 0.1)):
		}
	}
}

func (p Pod) finish(ctx context.Context, log *Log, job rayjobs.Job) {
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
	if submission.Version != SubmissionVersion {
		return submission, fmt.Errorf("%s has format version %d, and this submitter reads %d: use one rayshare image throughout",
			p.SubmissionPath, submission.Version, SubmissionVersion)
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
