package controller

import (
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/cache"
)

const missingFor = 5 * time.Second

// forgetfulMapper remembers for a moment that a kind is not installed. Each namespace's janitor keeps asking
// for an engine that is missing, and each such question would be a request to the API server.
type forgetfulMapper struct {
	meta.RESTMapper
	missing *cache.Expiring
}

func (m forgetfulMapper) RESTMapping(kind schema.GroupKind, versions ...string) (*meta.RESTMapping, error) {
	if err, found := m.missing.Get(kind); found {
		return nil, err.(error)
	}
	mapping, err := m.RESTMapper.RESTMapping(kind, versions...)
	if meta.IsNoMatchError(err) {
		m.missing.Set(kind, err, missingFor)
	}
	return mapping, err
}
