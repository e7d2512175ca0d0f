package cargo

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/rayshare/rayshare/executor/engine"
	"github.com/rayshare/rayshare/executor/internal/record"
	"github.com/rayshare/rayshare/internal/files"
	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/submitter"
)

// FetchValues returns the job's object with the text of each file that the step declares as a value, and that the job has written.
func FetchValues(ctx context.Context, agent node.Client, r *record.Record, meter *node.Meter) (object json.RawMessage,
	report submitter.Report) {
	written := r.Artifacts.Written()
	sealed, err := agent.Seal(ctx, r.ObjectName(), len(written), meter)
	if err != nil {
		report.Fail(fmt.Errorf("its output parameters could not be fetched: %w", err))
		return nil, report
	}
	values, room := engine.Outputs{Object: r.OutputsObject}.Values(), maxOutputs-len(r.OutputsObject)
	var problems []error
	for i := len(written) - len(r.Artifacts.Values); i < len(written); i++ {
		var value []byte
		switch output := sealed[i]; {
		case output.Problem != "":
			err, report.Invalid = errors.New(output.Problem), report.Invalid || output.Conflict
		case output.Size == 0:
			continue
		case len(output.Files) != 1 || output.Files[0] != ".":
			err, report.Invalid = errors.New("it is no file"), true
		case output.Bytes > int64(room):
			err, report.Invalid = errValuesTooLarge, true
		default:
			value, err = readValue(agent.Output(ctx, r.ObjectName(), i, output), room)
			report.Invalid = report.Invalid || errors.Is(err, errValuesTooLarge) || errors.Is(err, errNoText)
		}
		if err != nil {
			problems = append(problems, fmt.Errorf("output parameter %s could not be read from %q: %w", written[i].Name, written[i].Path, err))
		} else {
			values[written[i].Name], room = value, room-len(value)
		}
	}
	report.Fail(errors.Join(problems...))
	object, _ = plainJSON(values)
	return object, report
}

var (
	errValuesTooLarge = fmt.Errorf("a step's values have %d KiB in all; make it an artifact", maxOutputs>>10)
	errNoText         = errors.New("it is not UTF-8 text; make it an artifact")
)

// readValue returns a file as a JSON string of at most room bytes. As Argo does, it drops one final newline.
func readValue(file files.Source, room int) (json.RawMessage, error) {
	var text strings.Builder
	if err := file(func(_ files.Entry, contents io.Reader) error {
		_, err := io.Copy(&text, contents)
		return err
	}); err != nil {
		return nil, err
	} else if !utf8.ValidString(text.String()) {
		return nil, errNoText
	}
	value, err := plainJSON(strings.TrimSuffix(text.String(), "\n"))
	if len(value) > room {
		return nil, errValuesTooLarge
	}
	return value, err
}

// plainJSON leaves <, > and & as the job has written them.
func plainJSON(value any) (json.RawMessage, error) {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSpace(text.Bytes()), err
}
