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
	s3driver "github.com/argoproj/argo-workflows/v3/workflow/artifacts/s3"

	"github.com/rayshare/rayshare/argo/artifacts"
	"github.com/rayshare/rayshare/internal/artifact"
	"github.com/rayshare/rayshare/internal/submitter"
)

// Store implements submitter.Store.
type Store struct {
	repository *wfv1.ArtifactLocation
	// style is how the repository's bucket is addressed.
	style       string
	credentials credentials
	// scratch is a folder for what has to stop on this pod's disk.
	scratch string
	note    func(format string, args ...any)
}

// Open returns the store of a step's artifacts, whose credentials are in a folder.
func Open(set *artifact.Set, credentialsFolder, scratch string, note func(format string, args ...any)) (*Store, error) {
	s := &Store{style: artifacts.AddressingStyle(set.Repository), credentials: credentials(credentialsFolder), scratch: scratch, note: note}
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

// located is an artifact with its whole location.
type located struct {
	*wfv1.Artifact
	// style is how its bucket is addressed, which Argo 3's type cannot say.
	style string
}

// open returns an artifact, and the driver for its store.
func (s *Store) open(ctx context.Context, a artifact.Artifact) (located, common.ArtifactDriver, error) {
	whole := located{&wfv1.Artifact{}, artifacts.AddressingStyle(a.Location)}
	if err := json.Unmarshal(a.Location, whole.Artifact); err != nil {
		return whole, nil, err
	}
	if !whole.HasLocation() {
		whole.style = s.style
	}
	if err := whole.Relocate(s.repository); err != nil {
		return whole, nil, err
	}
	driver, err := drivers.NewDriver(ctx, whole.Artifact, s.credentials)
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
			return fmt.Errorf("%w: %w", submitter.ErrNotFound, err)
		}
		return err
	}
}

// Check implements submitter.Store.
func (s *Store) Check(ctx context.Context, output artifact.Artifact) (folder bool, err error) {
	whole, driver, err := s.open(ctx, output)
	if err != nil {
		return false, err
	}
	if inner, isS3 := unwrap(driver).(*s3driver.ArtifactDriver); isS3 {
		return checkS3(ctx, inner, whole)
	}
	return false, call(ctx, func() error {
		// This lists all that begins with the key.
		names, err := driver.ListObjects(whole.Artifact)
		key, _ := whole.GetKey()
		if key = strings.Trim(key, "/"); err == nil && !slices.ContainsFunc(names, func(name string) bool { return atOrBelow(name, key) }) {
			return submitter.ErrNotFound
		}
		return err
	})
}

// atOrBelow reports whether an object is a key's own, or lies in its folder.
func atOrBelow(name, key string) bool { return strings.HasPrefix(name+"/", key+"/") }
