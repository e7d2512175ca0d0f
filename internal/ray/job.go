package ray

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"
)

// Status is a job's state in Ray.
type Status string

// The states of a job.
const (
	Pending   Status = "PENDING"
	Running   Status = "RUNNING"
	Stopped   Status = "STOPPED"
	Succeeded Status = "SUCCEEDED"
	Failed    Status = "FAILED"
)

// Ended reports whether the state is final.
func (s Status) Ended() bool { return s == Stopped || s == Succeeded || s == Failed }

// Job is what Ray knows about a submitted job.
type Job struct {
	ID         string            `json:"submission_id"`
	Status     Status            `json:"status"`
	Message    string            `json:"message"`
	ErrorType  string            `json:"error_type"`
	ExitCode   *int              `json:"driver_exit_code"`
	DriverNode string            `json:"driver_node_id"`
	Metadata   map[string]string `json:"metadata"`
	// DriverID is what the job's actors and tasks call it. It has one once its driver has connected to Ray.
	DriverID string `json:"job_id"`
	// DriverAgent is the URL of the agent on the driver's node.
	DriverAgent string `json:"driver_agent_http_address"`
	// StartTime and EndTime are in milliseconds since 1970. StartTime is the submission's.
	StartTime int64 `json:"start_time"`
	EndTime   int64 `json:"end_time"`
}

// Submission is the body of a request to start a job.
type Submission struct {
	ID         string             `json:"submission_id"`
	Entrypoint string             `json:"entrypoint"`
	RuntimeEnv json.RawMessage    `json:"runtime_env,omitempty"`
	Metadata   map[string]string  `json:"metadata,omitempty"`
	CPUs       float64            `json:"entrypoint_num_cpus,omitempty"`
	GPUs       float64            `json:"entrypoint_num_gpus,omitempty"`
	Memory     int64              `json:"entrypoint_memory,omitempty"`
	Resources  map[string]float64 `json:"entrypoint_resources,omitempty"`
}

// RejectedError means that Ray finds a submission invalid, so that trying again is of no use.
type RejectedError struct{ Answer *HTTPError }

func (e *RejectedError) Error() string { return "Ray rejected the job: " + e.Answer.Error() }

// Submit starts a job. An ID that Ray already has is no error: Ray refuses it atomically, so a
// submission may be repeated within one session.
func (c Client) Submit(ctx context.Context, submission Submission) error {
	var reply struct{}
	err := c.call(ctx, submitTimeout, http.MethodPost, "/api/jobs/", submission, &reply)
	var answer *HTTPError
	switch {
	case !errors.As(err, &answer):
		return err
	case strings.Contains(answer.Body, submission.ID+" already exists"):
		return nil
	// The head passes on its agent's 400 as a 500.
	case answer.Code == http.StatusBadRequest || strings.Contains(answer.Body, "status code 400"):
		return &RejectedError{Answer: answer}
	}
	return err
}
