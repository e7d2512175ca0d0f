package cargo

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/executor/spec"
	"github.com/rayshare/rayshare/internal/ray"
)

const (
	// maxOutputs keeps the record, and the engine's own objects, below the size that etcd takes.
	maxOutputs = 256 << 10
)

// BadOutputsError means that the job wrote something that cannot be its outputs.
type BadOutputsError struct{ problem string }

func (e *BadOutputsError) Error() string {
	return "the file $" + spec.OutputsVariable + " " + e.problem
}

// FetchOutputs returns the object that a job has written to its file of outputs, if any.
func FetchOutputs(ctx context.Context, dashboard ray.Client, job ray.Job) (json.RawMessage, error) {
	text, err := dashboard.ReadFile(ctx, job, record.OutputsFile(job.ID), maxOutputs+1)
	if errors.Is(err, ray.ErrNoFile) || err == nil && len(text) <= maxOutputs && len(bytes.TrimSpace(text)) == 0 {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return parseOutputs(text)
}

func parseOutputs(text []byte) (json.RawMessage, error) {
	if len(text) > maxOutputs {
		return nil, &BadOutputsError{fmt.Sprintf("is larger than %d KiB; store large results elsewhere, and output their address",
			maxOutputs>>10)}
	}
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if text = bytes.TrimSpace(text); err != nil || !utf8.Valid(text) {
		return nil, &BadOutputsError{"is not UTF-8 text"}
	}
	const advice = `write one JSON object, such as {"accuracy": 0.9}`
	var compact bytes.Buffer
	if err := json.Compact(&compact, text); err != nil {
		return nil, &BadOutputsError{fmt.Sprintf("is not JSON (%v); %s, and note that JSON has no NaN or Infinity", err, advice)}
	}
	if text[0] != '{' {
		return nil, &BadOutputsError{"is not a JSON object; " + advice}
	}
	return compact.Bytes(), nil
}
