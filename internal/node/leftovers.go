package node

import (
	"context"
	"net/http"
)

// RunKey is in a job's metadata, and has its Hook's Run.
const RunKey = "rayshare.dev/visit"

// Admission is a job's wish to start.
type Admission struct {
	Run string `json:"run"`
	// Counted is set if the job is to wait until the head has the memory for it. Without it, the job gives up any place that it has.
	Counted bool `json:"counted,omitempty"`
}

// Turn is the answer to an Admission.
type Turn struct {
	// Memory is the head's, if the job has to wait for some of it.
	Memory int64 `json:"memory,omitempty"`
}

// Admit tells the head of a job that is about to be submitted. It is repeated for as long as the job has to wait.
func (c Client) Admit(ctx context.Context, id string, admission Admission) (turn Turn, err error) {
	err = c.Call(ctx, http.MethodPost, "/jobs/"+id+"/admit", admission, &turn)
	return turn, err
}

// Survey asks what runs have left on a cluster.
type Survey struct {
	// ID names the question. It is answered by a look that has begun after it was first asked.
	ID string `json:"id"`
	// Ended has runs whose leftovers are to be removed. That goes on in each later survey, until it has been done.
	Ended []string `json:"ended,omitempty"`
	// Keep has the paths that outlast a run. A leading ~ is the home folder.
	Keep []string `json:"keep,omitempty"`
	// Autoscales is set if a request to the autoscaler has an effect.
	Autoscales bool `json:"autoscales,omitempty"`
}

// Findings answer a Survey.
type Findings struct {
	// Busy is set if there are none yet.
	Busy bool `json:"busy,omitempty"`
	// Stopping names a job of an ended run that still goes on. That run's leftovers stay until it has stopped.
	Stopping string `json:"stopping,omitempty"`
	// Unclean names something that an ended run may have left, and that is still there, with the cure.
	Unclean string `json:"unclean,omitempty"`
	// Left names one thing for each run that goes on and may have left something. It is whole only for a survey without Ended.
	Left map[string]string `json:"left,omitempty"`
}

// Note adds something that a run has left.
func (f *Findings) Note(run, what string) {
	if f.Left == nil {
		f.Left = map[string]string{}
	}
	f.Left[run] = what
}

// Survey asks the head, which asks all nodes.
func (c Client) Survey(ctx context.Context, survey Survey) (findings Findings, err error) {
	err = c.Call(ctx, http.MethodPost, "/survey", survey, &findings)
	return findings, err
}

// Trace is something that a job makes, and whose maker nothing else would tell.
type Trace struct {
	Kind TraceKind `json:"kind"`
	// Name is a folder's path or a key, and Namespace a key's.
	Name      []byte `json:"name,omitempty"`
	Namespace []byte `json:"namespace,omitempty"`
}

// TraceKind says what a Trace is.
type TraceKind string

// The kinds of Trace.
const (
	// TraceFolder is where Ray Train or Tune keeps an experiment.
	TraceFolder TraceKind = "folder"
	// TraceKey is an entry of Ray's key-value store.
	TraceKey TraceKind = "key"
	// TraceRequest is a request to the autoscaler. Without a name, it withdraws the last.
	TraceRequest TraceKind = "request"
)

// Trace tells the head that a run is about to make something.
func (c Client) Trace(ctx context.Context, run string, trace Trace) error {
	return c.Call(ctx, http.MethodPost, "/runs/"+run+"/traces", trace, nil)
}

// Order is a node's part in a survey.
type Order struct {
	// ID is empty if there is no order.
	ID    string   `json:"id,omitempty"`
	Ended []string `json:"ended,omitempty"`
	Keep  []string `json:"keep,omitempty"`
	// Look is set if Findings.Left is wanted.
	Look bool `json:"look,omitempty"`
	// Folders has the runs that have traced each.
	Folders map[string][]string `json:"folders,omitempty"`
	// Killed has the processes of actors that Ray has been told to kill, by Ray's ID of their node.
	Killed map[string][]int `json:"killed,omitempty"`
	// Spared has the jobs that still have actors, which need their code.
	Spared []string `json:"spared,omitempty"`
}

// Attendance is a node's answer to its last order, and its wish for the next.
type Attendance struct {
	Pod      string   `json:"pod"`
	RayNode  string   `json:"rayNode"`
	Order    string   `json:"order,omitempty"`
	Findings Findings `json:"findings"`
}

// Attend returns a node's next order, or none after LongPoll.
func (c Client) Attend(ctx context.Context, node string, attendance Attendance) (order Order, err error) {
	err = c.Call(ctx, http.MethodPost, "/nodes/"+node, attendance, &order)
	return order, err
}
