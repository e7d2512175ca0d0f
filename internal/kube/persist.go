package kube

import (
	"context"
	"errors"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

const tryTimeout = 15 * time.Second

// persistence waits for about two minutes in all.
var persistence = wait.Backoff{Steps: 14, Duration: 50 * time.Millisecond, Factor: 1.7, Jitter: 0.25}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks an error as one that Persist does not try again.
func Permanent(err error) error { return permanentError{err} }

// Persist calls try until it succeeds, so that a short outage of the API server fails nothing.
// It gives up at once if the answer is a refusal or that there is no such object.
func Persist(ctx context.Context, try func(context.Context) error) error {
	var last error
	err := wait.ExponentialBackoffWithContext(ctx, persistence, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, tryTimeout)
		defer cancel()
		last = try(ctx)
		_, permanent := errors.AsType[permanentError](last)
		return last == nil || permanent || apierrors.IsForbidden(last) || apierrors.IsNotFound(last), nil
	})
	if last == nil {
		return err
	}
	return last
}
