package spec

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/rayshare/rayshare/internal/strict"
)

// These bound the bytes of one mistake and of all, which go into the engine's own object.
const maxError, maxErrors = 1 << 10, 12 << 10

// InvalidError lists the mistakes in a step or a configuration, as many as fit into a message.
type InvalidError struct {
	// Subject is what has the mistakes.
	Subject string
	// Mistakes each begin with the path of a field.
	Mistakes []string
}

func (e *InvalidError) Error() string {
	if len(e.Mistakes) == 1 {
		return fmt.Sprintf("invalid %s: %s", e.Subject, e.Mistakes[0])
	}
	return fmt.Sprintf("invalid %s:\n- %s", e.Subject, strings.Join(e.Mistakes, "\n- "))
}

// Invalid returns an *InvalidError, or nil if errs is empty.
func Invalid(subject string, errs ...*field.Error) error {
	if len(errs) == 0 {
		return nil
	}
	lines, size := slices.Compact(strict.Describe(errs)), 0
	for i, line := range lines {
		if len(line) > maxError {
			lines[i] = strings.ToValidUTF8(line[:maxError/2]+" ... "+line[len(line)-maxError/2:], "")
		}
		if size += len(lines[i]); size > maxErrors {
			lines = append(lines[:i], fmt.Sprintf("and %d more", len(lines)-i))
			break
		}
	}
	return &InvalidError{Subject: subject, Mistakes: lines}
}

// Errors collects what is wrong with a step.
type Errors field.ErrorList

// AddIf adds an error at path if wrong is set.
func (errs *Errors) AddIf(wrong bool, path *field.Path, format string, args ...any) {
	if wrong {
		*errs = append(*errs, strict.FieldError(path, format, args...))
	}
}

// RequireIf is for a value that is missing, which a platform's configuration could supply.
func (errs *Errors) RequireIf(missing bool, path *field.Path, detail string) {
	if missing {
		*errs = append(*errs, field.Required(path, detail))
	}
}

// Positive adds an error if limit is zero.
func (errs *Errors) Positive(path *field.Path, limit *Duration) {
	errs.AddIf(limit != nil && *limit == 0, path, "must be longer than zero; leave it out for the default")
}
