package mover

import (
	"cmp"
	"context"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	s3driver "github.com/argoproj/argo-workflows/v3/workflow/artifacts/s3"
	"github.com/minio/minio-go/v7"
	miniocredentials "github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/encrypt"

	"github.com/rayshare/rayshare/internal/node"
	"github.com/rayshare/rayshare/internal/submitter"
)

// bucket is an S3 bucket, reached as Argo's driver would. That one sends a single stream, and only from and to a disk.
type bucket struct {
	*minio.Core
	name    string
	options s3driver.S3ClientOpts
}

var lookups = map[string]minio.BucketLookupType{"": minio.BucketLookupAuto, "path": minio.BucketLookupPath,
	"virtual-hosted": minio.BucketLookupDNS}

func openBucket(ctx context.Context, driver *s3driver.ArtifactDriver, whole located) (*bucket, error) {
	lookup, known := lookups[whole.style]
	if !known {
		return nil, fmt.Errorf("s3.addressingStyle is %q; write path or virtual-hosted", whole.style)
	}
	options := s3driver.S3ClientOpts{
		Endpoint: driver.Endpoint, Region: driver.Region, Secure: driver.Secure, RoleARN: driver.RoleARN, UseSDKCreds: driver.UseSDKCreds,
		AccessKey: driver.AccessKey, SecretKey: driver.SecretKey, SessionToken: driver.SessionToken,
		EncryptOpts: s3driver.EncryptOpts{
			Enabled: driver.EnableEncryption, KmsKeyID: driver.KmsKeyID, KmsEncryptionContext: driver.KmsEncryptionContext,
			ServerSideCustomerKey: driver.ServerSideCustomerKey,
		},
	}
	if options.EncryptOpts.ServerSideCustomerKey != "" && !options.Secure {
		return nil, errors.New("serverSideCustomerKeySecret needs TLS; remove insecure")
	}
	transport, err := s3driver.GetDefaultTransport(options)
	if err != nil {
		return nil, err
	}
	if options.Transport = transport; driver.Secure && driver.TrustedCA != "" {
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		transport.TLSClientConfig.RootCAs.AppendCertsFromPEM([]byte(driver.TrustedCA))
	}
	core, err := minio.NewCore(options.Endpoint, &minio.Options{
		Creds: miniocredentials.New(&renewing{ctx: ctx, options: options}), Secure: options.Secure, Transport: transport, Region: options.Region,
		BucketLookup: lookup,
	})
	return &bucket{core, whole.S3.Bucket, options}, err
}

// checkS3 fails unless the key is an object's, or that of a folder with one.
func checkS3(ctx context.Context, driver *s3driver.ArtifactDriver, whole located) (folder bool, err error) {
	b, err := openBucket(ctx, driver, whole)
	if err != nil {
		return false, err
	}
	key := strings.Trim(whole.S3.Key, "/")
	// The key's own object would come first.
	for object := range b.ListObjectsIter(ctx, b.name, minio.ListObjectsOptions{Prefix: key, Recursive: true}) {
		if object.Err != nil || atOrBelow(object.Key, key) {
			return object.Key != key, object.Err
		}
	}
	return false, cmp.Or(ctx.Err(), submitter.ErrNotFound)
}

// renewing asks Argo for credentials again and again. Those of a role end after 15 minutes, and a transfer may not.
type renewing struct {
	miniocredentials.Expiry
	ctx     context.Context
	options s3driver.S3ClientOpts
}

func (r *renewing) Retrieve() (miniocredentials.Value, error) { return r.RetrieveWithCredContext(nil) }

func (r *renewing) RetrieveWithCredContext(within *miniocredentials.CredContext) (miniocredentials.Value, error) {
	source, err := s3driver.GetCredentials(r.ctx, r.options)
	if err != nil {
		return miniocredentials.Value{}, err
	}
	value, err := source.GetWithContext(within)
	if err == nil {
		r.SetExpiration(time.Now().Add(4*time.Minute), 0)
	}
	// A Secret that was made from a file often ends with a newline.
	value.AccessKeyID, value.SecretAccessKey = strings.TrimSpace(value.AccessKeyID), strings.TrimSpace(value.SecretAccessKey)
	return value, err
}

// encryption has to give the same key as Argo's driver, or neither could read what the other has written.
func (b *bucket) encryption(key string) (encrypt.ServerSide, error) {
	switch wanted := b.options.EncryptOpts; {
	case !wanted.Enabled:
		return nil, nil
	case wanted.ServerSideCustomerKey != "":
		return encrypt.DefaultPBKDF([]byte(wanted.ServerSideCustomerKey), []byte(b.name+key)), nil
	case wanted.KmsKeyID == "":
		return encrypt.NewSSE(), nil
	case wanted.KmsEncryptionContext == "":
		return encrypt.NewSSEKMS(wanted.KmsKeyID, nil)
	default:
		compact, err := json.Marshal(json.RawMessage(wanted.KmsEncryptionContext))
		if err != nil {
			return nil, fmt.Errorf("kmsEncryptionContext: %w", err)
		}
		return encrypt.NewSSEKMS(wanted.KmsKeyID, base64.StdEncoding.EncodeToString(compact))
	}
}

// once makes one try at a part.
func once(ctx context.Context, try func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, 5*node.PartTimeout)
	defer cancel()
	err := try(ctx)
	return finalIfOurs(minio.ToErrorResponse(err).StatusCode, err)
}
