package submitter

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
)

const (
	// MaxOutputs and maxProblem keep a report within the 4 KB that Kubernetes takes.
	MaxOutputs = 500
	maxProblem = 480
)

// Outcome is what has become of one output.
type Outcome int

// The outcomes.
const (
	NotStored Outcome = iota
	Stored
	// Missing means that the job has not written it.
	Missing
	// StoredFolder is Stored, for one that goes by reference and is known to be a folder.
	StoredFolder
)

// IsStored reports whether the store has the output.
func (o Outcome) IsStored() bool { return o == Stored || o == StoredFolder }

// Report is how a submitter pod tells what has become of a job's files. It is the pod's termination
// message, so the pod needs no permission to give it.
type Report struct {
	Version int `json:"rayshareReport"`
	// Unsent is set if the job was not submitted, and Invalid if the step is to blame for the problem.
	Unsent  bool   `json:"unsent,omitempty"`
	Invalid bool   `json:"invalid,omitempty"`
	Problem string `json:"problem,omitempty"`
	// Outputs are in the order of the step's own, and Log is set if the log is stored.
	Outputs []Outcome `json:"outputs,omitempty"`
	Log     bool      `json:"log,omitempty"`
}

// urlSecrets matches a URL, with its password and its query apart.
var urlSecrets = regexp.MustCompile(`(://)(?:[^/\s"]*@)?([^\s"?]*)(?:\?[^\s"]*)?`)

// Hide returns an error as one short line. A store's errors quote URLs, which may be signed or hold a password.
func Hide(err error) string {
	return fmt.Sprintf("%.*s", maxProblem, urlSecrets.ReplaceAllString(strings.ReplaceAll(err.Error(), "\n", "; "), "$1$2"))
}

// Fail notes a problem, if there is one.
func (r *Report) Fail(err error) {
	if err != nil {
		r.Problem = Hide(err)
	}
}

// ReadReport returns the report in a termination message, if that is one.
func ReadReport(message string) (Report, bool) {
	var report Report
	err := json.Unmarshal([]byte(message), &report)
	return report, err == nil && report.Version == 1
}

func (r Report) encode() ([]byte, error) {
	r.Version = 1
	return json.Marshal(r)
}
