package gcs

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"os"
	"time"
)

// Await returns once a GCS listens at an address. It asks less often as time passes, since each try also asks the cluster's DNS.
func Await(ctx context.Context, address string) error {
	var said time.Time
	for began := time.Now(); ; {
		err := greet(ctx, address)
		if err == nil {
			return nil
		} else if time.Since(said) > time.Minute {
			said = time.Now()
			slog.Info("waiting for Ray's head", "error", err)
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(min(max(time.Since(began)/20, 200*time.Millisecond), 5*time.Second)):
		}
	}
}

// greet does not go by the connection alone, which a service mesh accepts for a server that is not there, and then closes.
func greet(ctx context.Context, address string) error {
	connection, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(ctx, "tcp", address)
	if err != nil {
		return err
	}
	defer connection.Close() //nolint:errcheck // nothing was written
	if err := connection.SetReadDeadline(time.Now().Add(time.Second)); err != nil {
		return err
	}
	// A gRPC server sends its settings at once, unless it waits for TLS.
	if _, err := connection.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return nil
}
