// Package mover reads and writes Argo's artifacts: in S3 and over HTTP as streams, and elsewhere with Argo's own
// drivers. Those bring the SDKs of several clouds, so only the program rayshare-mover imports it.
package mover

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	argoerrors "github.com/argoproj/argo-workflows/v3/errors"
	wfv1 "github.com/argoproj/argo-workflows/v3/pkg/apis/workflow/v1alpha1"
	drivers "github.com/argoproj/argo-workflows/v3/workflow/artifacts"
	"github.com/argoproj/argo-workflows/v3/workflow/artifacts/common"

	"github.com/rayshare/rayshare/argo/artifacts"
	"github.com/rayshare/rayshare/internal/lib/artifact"
)

// Store implements artifact.Store.
type Store struct {
	repository  *wfv1.ArtifactLocation
	credentials credentials
	// scratch is a folder for what has to stop on this pod's disk.
	scratch string
	note    func(format string, args ...any)
}

// Open returns the store of a step's artifacts, whose credentials are in a folder.
func Open(set *artifact.Set, credentialsFolder, scratch string, note func(format string, args ...any)) (*Store, error) {
	s := &Store{credentials: credentials(credentialsFolder), scratch: scratch, note: note}
	if set.Repository == nil {
		return s, nil
	}
	return s, json.Unmarshal(set.Repository, &s.repository)
}

// credentials is the folder into which the kubelet has put them.
type credentials string

func (c credentials) GetSecret(_ context.Context, name, key string) (string, error) {
	value, err := os.ReadFile(filepath.Join(string(c), artifacts.SecretPath(name, key)))
	return string(value), err
}

func (c credentials) GetConfigMapKey(_ context.Context, name, key string) (string, error) {
	value, err := os.ReadFile(filepath.Join(string(c), artifacts.ConfigMapPath(name, key)))
	return string(value), err
}

// open returns an artifact with its whole location, and the driver for that.
func (s *Store) open(ctx context.Context, a artifact.Artifact) (*wfv1.Artifact, common.ArtifactDriver, error) {
	whole := &wfv1.Artifact{}
	if err := json.Unmarshal(a.Location, whole); err != nil {
		return nil, nil, err
	}
	if err := whole.Relocate(s.repository); err != nil {
		return nil, nil, err
	}
	driver, err := drivers.NewDriver(ctx, whole, s.credentials)
	return whole, driver, err
}

// unwrap returns the driver behind Argo's logging one. Its exported fields have the credentials, read as Argo reads them.
func unwrap(driver common.ArtifactDriver) any {
	return reflect.ValueOf(driver).Elem().FieldByName("ArtifactDriver").Interface()
}

// call gives up on a driver once ctx ends. Drivers take no context, so the call itself goes on until the process exits.
func call(ctx context.Context, do func() error) error {
	done := make(chan error, 1)
	go func() { done <- do() }()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-done:
		if argoerrors.IsCode(argoerrors.CodeNotFound, err) {
			return fmt.Errorf("%w: %w", artifact.ErrNotFound, err)
		}
		return err
	}
}

// Check implements artifact.Store.
func (s *Store) Check(ctx context.Context, output artifact.Artifact) error {
	whole, driver, err := s.open(ctx, output)
	if err != nil {
		return err
	}
	return call(ctx, func() error {
		// S3's driver fails if there is nothing. The others list all that begins with the key.
		names, err := driver.ListObjects(whole)
		key, _ := whole.GetKey()
		if key = strings.Trim(key, "/"); err == nil && whole.S3 == nil &&
			!slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name+"/", key+"/") }) {
			return artifact.ErrNotFound
		}
		return err
	})
}
