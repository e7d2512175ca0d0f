package spec

import (
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"github.com/rayshare/rayshare/sharing"
)

// KueueKeepsWorkers says why a cluster in a queue drops no workers.
const KueueKeepsWorkers = "Kueue would suspend the whole cluster if its size changed"

// DropsWorkers reports whether the step lets an unused cluster drop its workers.
func (s SharingSpec) DropsWorkers() bool { return s.dropsIdleWorkers() || s.keepsHeadOnly() }

func (s SharingSpec) dropsIdleWorkers() bool {
	return s.WorkersIdleTimeout != nil && s.Scope != sharing.ScopeStep && *s.WorkersIdleTimeout < *s.IdleTimeout
}

func (s SharingSpec) keepsHeadOnly() bool {
	return s.Keep != KeepNever && !ptr.Deref(s.KeepWorkers, true)
}

func (s Spec) warnOfIdleWorkers(errs *Errors, path *field.Path) {
	policy, queued, timeout := s.Sharing, s.Queue.Name != "", path.Child("workersIdleTimeout")
	errs.AddIf(policy.WorkersIdleTimeout != nil && *policy.WorkersIdleTimeout >= *policy.IdleTimeout, timeout,
		"has no effect, since the whole cluster goes after sharing.idleTimeout (%s); raise that", policy.IdleTimeout)
	errs.AddIf(queued && policy.dropsIdleWorkers(), timeout, "has no effect in a queue, since %s; shorten sharing.idleTimeout", KueueKeepsWorkers)
	errs.AddIf(queued && policy.keepsHeadOnly(), path.Child("keepWorkers"), "has no effect in a queue, since %s; shorten sharing.keepFor", KueueKeepsWorkers)
}
